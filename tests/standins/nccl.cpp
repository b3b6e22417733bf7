// libnccl.so.2 and librccl.so.1, for what NVIDIA's own library in ../real_nccl cannot show: planted faults, misuse that real
// hardware would let pass, several hosts, and RCCL. It moves data only as the ranks' streams run.
//
// STANDIN_VIA        the transport to claim in the debug log
// STANDIN_MICROS     how long each collective takes at least
// STANDIN_NCCL_VERSION  the release to be, such as 22703 (default 21800). What came later is refused
// STANDIN_CALLS      a file to which rank 0 adds a line for each all-reduce, saying how it was made
// Faults, on rank 1 from 4 KiB up: nccl-async-error and nccl-hang. nccl-init-error fails its connection,
// and nccl-no-network every rank's.
#include <fcntl.h>

#include <map>
#include <memory>
#include <utility>

#include "profiler.h"
#include "transfers.h"

using namespace standin;

namespace {

struct Meeting {
    Mail mail;
    std::atomic<int> arrived, ranks, windows_opened;
    std::atomic<size_t> window_bytes[MOST_RANKS];
    char gpus[MOST_RANKS][320];
    int racks[MOST_RANKS];
};

}  // namespace

struct ncclComm : Member {
    Meeting *meeting;
    Profiler profiler;
    ncclResult_t async_error = ncclSuccess;
    int windows_opened = 0;
    // Each graph that holds one of its calls shares this.
    std::shared_ptr<void> graphs = std::make_shared<int>();

    // A large message takes 2 ms within an NVLink domain, and 20 ms over the network.
    int micros_to_peers(const Transfer &transfer) const {
        int longest = 0;
        for (const Message &message : transfer.messages) {
            const int box = message.box - &mail->boxes[0][0], from = box / MOST_RANKS, to = box % MOST_RANKS;
            const int micros = meeting->racks[from] == meeting->racks[to] ? 2000 : 20000;
            if (!message.is_send && message.length >= SLOT) longest = std::max(longest, micros);
        }
        return longest;
    }
};

namespace {

int group_depth = 0;
Transfer grouped;
std::pair<ncclComm_t, CUstream> group_target;
const char *last_error = "";

struct Registered { ncclComm_t comm; const char *start; size_t bytes; const char *kind; };
std::map<void *, Registered> registered;
std::map<const void *, size_t> own_allocations;

int version() { return setting("STANDIN_NCCL_VERSION", 21800); }
void needs(int release, const std::string &what) {
    if (version() < release) reject("this release of NCCL has no " + what);
}

ncclDataType_t checked(ncclDataType_t type) {
    if (type >= ncclFloat8e4m3) needs(setting("STANDIN_CAPABILITY", 9) < 9 ? INT32_MAX : 22400, "8-bit floats on this GPU");
    return type;
}

// Queues it as one piece of stream work, or adds it to the open group.
ncclResult_t launch(ncclComm_t comm, CUstream stream, Transfer transfer) {
    if (group_depth > 0) return grouped.add(transfer), group_target = {comm, stream}, ncclSuccess;
    if (uintptr_t(stream) < 16) reject("NCCL was given the default stream");
    retain_in_graph(stream, comm->graphs);
    const bool is_struck = comm->rank == 1 && std::ranges::any_of(transfer.messages, [](auto &one) { return one.length >= 4096; });
    enqueue(stream, [=]() mutable {
        if (is_struck && fault("nccl-async-error")) comm->async_error = ncclRemoteError, last_error = "the stand-in's peer went away";
        if (is_struck && (fault("nccl-async-error") || fault("nccl-hang"))) return false;
        if (!transfer()) return sched_yield(), false;
        if (getenv("STANDIN_MICROS")) usleep(setting("STANDIN_MICROS", 0));
        if (getenv("STANDIN_RACK")) usleep(comm->micros_to_peers(transfer));
        return true;
    });
    return ncclSuccess;
}

void note_all_reduce(ncclComm_t comm, const void *input) {
    if (FILE *calls = comm->rank == 0 && getenv("STANDIN_CALLS") ? fopen(getenv("STANDIN_CALLS"), "a") : nullptr) {
        const char *kind = "unregistered";
        for (const auto &[handle, buffer] : registered)
            if (buffer.comm == comm && input >= buffer.start && input < buffer.start + buffer.bytes) kind = buffer.kind;
        fprintf(calls, "%s %s\n", kind, comm->graphs.use_count() > 1 ? "captured" : "plain");
        fclose(calls);
    }
}

void *add_registration(ncclComm_t comm, void *buffer, size_t bytes, const char *kind) {
    if (!own_allocations.count(buffer) || own_allocations[buffer] < bytes) reject("a registered buffer must lie within one from ncclMemAlloc");
    void *handle = new char;
    return registered[handle] = {comm, (const char *)buffer, bytes, kind}, handle;
}

ncclResult_t end_registration(ncclComm_t comm, void *handle, const std::string &kind) {
    if (!registered.count(handle) || registered[handle].comm != comm || registered[handle].kind != kind) reject("that is no " + kind + " registration of this communicator");
    return registered.erase(handle), ncclSuccess;
}

void log_transport(const ncclComm &comm, const char *host) {
    const bool is_on = getenv("NCCL_DEBUG") && !strcmp(getenv("NCCL_DEBUG"), "INFO");
    static FILE *const log = !is_on ? nullptr : getenv("NCCL_DEBUG_FILE") ? fopen(getenv("NCCL_DEBUG_FILE"), "w") : stdout;
    if (!log) return;
    const char *via = getenv("STANDIN_VIA") ? getenv("STANDIN_VIA") : "P2P/stand-in";
    fprintf(log, "%s:%d:%d [0] NCCL INFO Channel 00/0 : %d[0] -> %d[0] via %s\n", host, getpid(), getpid(), comm.rank, (comm.rank + 1) % comm.ranks, via);
    fprintf(log, "%s:%d:%d [0] NCCL INFO Using network %s\n", host, getpid(), getpid(), strstr(via, "NET/IB") ? "IB" : "Socket");
    fflush(log);
}

}  // namespace

ncclResult_t ncclGetVersion(int *code) { return *code = version(), ncclSuccess; }
const char *ncclGetErrorString(ncclResult_t result) { return result == ncclRemoteError ? "remote process exited" : "invalid usage"; }
const char *ncclGetLastError(ncclComm_t) { return last_error; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) { return *error = comm->async_error, ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    if (comm->graphs.use_count() > 1) reject("NCCL would wait for ever for a graph that still holds its calls");
    for (const auto &[handle, buffer] : registered)
        if (buffer.comm == comm) reject("a communicator was destroyed before its buffers were deregistered");
    return delete comm, ncclSuccess;
}

ncclResult_t ncclMemAlloc(void **buffer, size_t bytes) {
    needs(21900, "ncclMemAlloc");
    if (cuMemAlloc((CUdeviceptr *)buffer, bytes) != CUDA_SUCCESS) return last_error = "Cuda failure 2 'out of memory'", ncclUnhandledCudaError;
    return own_allocations[*buffer] = bytes, ncclSuccess;
}
ncclResult_t ncclMemFree(void *buffer) {
    for (const auto &[handle, other] : registered)
        if (other.start == buffer) reject("a buffer was freed while it was registered");
    if (!own_allocations.erase(buffer)) reject("ncclMemFree was given another allocator's memory");
    return cuMemFree(CUdeviceptr(buffer)), ncclSuccess;
}
ncclResult_t ncclCommRegister(const ncclComm_t comm, void *buffer, size_t bytes, void **handle) {
    return *handle = add_registration(comm, buffer, bytes, "local"), ncclSuccess;
}
ncclResult_t ncclCommDeregister(const ncclComm_t comm, void *handle) { return end_registration(comm, handle, "local"); }

// Collective: it returns only when every rank has called it.
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes, ncclWindow_t *window, int flags) {
    needs(22700, "windows");
    if (flags != NCCL_WIN_COLL_SYMMETRIC || uintptr_t(buffer) % NCCL_WIN_REQUIRED_ALIGNMENT) reject("a window must be symmetric and aligned");
    const auto meet = [&] {
        comm->windows_opened += comm->ranks;
        for (comm->meeting->windows_opened++; comm->meeting->windows_opened < comm->windows_opened;) usleep(100);
    };
    comm->meeting->window_bytes[comm->rank] = bytes, meet();
    if (comm->meeting->window_bytes[0] != bytes) reject("a symmetric window has one size on all ranks");
    return meet(), *window = (ncclWindow_t)add_registration(comm, buffer, bytes, "symmetric"), ncclSuccess;
}
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) { return end_registration(comm, window, "symmetric"); }

// The file has no name, so that a job that is killed leaves nothing behind.
ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    const int file = memfd_create("stand-in-nccl", 0);
    snprintf(id->internal, sizeof id->internal, "/proc/%d/fd/%d", getpid(), file);
    return ftruncate(file, sizeof(Meeting)) ? ncclSystemError : ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
    if (fault("nccl-no-network") || (rank == 1 && fault("nccl-init-error"))) return last_error = "the stand-in found no network", ncclInvalidUsage;
    auto *meeting = (Meeting *)mmap(nullptr, sizeof(Meeting), PROT_READ | PROT_WRITE, MAP_SHARED, open(id.internal, O_RDWR), 0);
    if (meeting == MAP_FAILED || ranks > MOST_RANKS) reject("the unique id is not rank 0's");
    const int stated = meeting->ranks.exchange(ranks);
    if ((stated && stated != ranks) || rank >= ranks || meeting->gpus[rank][0]) reject("the ranks that share an id are not one communicator");
    char host[256] = {};
    gethostname(host, sizeof host - 1);
    snprintf(meeting->gpus[rank], sizeof meeting->gpus[rank], "%s/%d", getenv("NCCL_HOSTID") ? getenv("NCCL_HOSTID") : host, is_sliced() ? 0 : current_gpu());
    meeting->racks[rank] = setting("STANDIN_RACK", 0);
    for (meeting->arrived++; meeting->arrived < ranks;) usleep(100);
    for (int other = 0; other < ranks; other++)
        if (other != rank && !strcmp(meeting->gpus[other], meeting->gpus[rank])) return last_error = "Duplicate GPU detected", ncclInvalidUsage;
    *comm = new ncclComm{{rank, ranks, &meeting->mail}, meeting, {version() >= 22700, std::hash<std::string>()(id.internal), ranks, rank}};
    return log_transport(**comm, host), ncclSuccess;
}

ncclResult_t ncclGroupStart() { return group_depth++, ncclSuccess; }
ncclResult_t ncclGroupEnd() {
    if (--group_depth > 0 || grouped.messages.empty()) return ncclSuccess;
    return launch(group_target.first, group_target.second, std::exchange(grouped, {}));
}
ncclResult_t ncclSend(const void *input, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
    return launch(comm, stream, comm->send(input, count, checked(type), peer));
}
ncclResult_t ncclRecv(void *output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
    return launch(comm, stream, comm->receive(output, count, checked(type), peer));
}

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    void *call = comm->profiler.queued("AllReduce", count, type == ncclFloat ? "ncclFloat32" : "Unknown");
    auto began = std::make_shared<uint64_t>();
    if (call) enqueue(stream, [=] { return *began = Profiler::now(), true; });
    launch(comm, stream, comm->all_reduce(input, output, count, checked(type), op));
    if (call) enqueue(stream, [=] { return comm->profiler.ran(call, *began), true; });
    return note_all_reduce(comm, input), ncclSuccess;
}
ncclResult_t ncclReduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    return launch(comm, stream, comm->reduce(input, output, count, checked(type), op, root));
}
ncclResult_t ncclReduceScatter(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return launch(comm, stream, comm->reduce_scatter(input, output, count, checked(type), op));
}
ncclResult_t ncclAllGather(const void *input, void *output, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
    return launch(comm, stream, comm->all_gather(input, output, count, checked(type)));
}
ncclResult_t ncclBroadcast(const void *input, void *output, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
    return launch(comm, stream, comm->broadcast(input, output, count, checked(type), root));
}
