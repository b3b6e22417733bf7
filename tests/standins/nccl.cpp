// libnccl.so.2. The ranks meet in a mapped file, check their pointers, and move data only as their streams run.
//
// STANDIN_VIA        the transport to claim in the debug log
// STANDIN_MICROS     how long each collective takes at least
// STANDIN_NCCL_VERSION  the release to be, such as 22703 (default 21800). What came later is refused
// STANDIN_QUICK      such as tree,ll: an all-reduce with any other algorithm and protocol takes 10 ms longer
// STANDIN_CALLS      a file to which rank 0 adds a line for each all-reduce, saying how it was made
// Faults, on rank 1 from 4 KiB up: nccl-async-error and nccl-hang. nccl-init-error fails its connection,
// and nccl-no-network every rank's.
#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <fstream>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "profiler.h"
#include "standin.h"

using namespace standin;

namespace {

constexpr int MOST_RANKS = 16;
constexpr size_t SLOT = 64 << 10;

// One direction between two ranks. `total` is the whole message's length, which both ends must agree on.
struct Mailbox {
    std::atomic<size_t> filled;
    size_t total;
    char bytes[SLOT];
};

struct Meeting {
    std::atomic<int> arrived, ranks, windows_opened;
    std::atomic<size_t> window_bytes[MOST_RANKS];
    char gpus[MOST_RANKS][320];
    Mailbox mail[MOST_RANKS][MOST_RANKS];
};

struct Message {
    Mailbox *box;
    bool is_send;
    char *bytes;
    size_t length, done = 0;

    bool advance() {
        while (done < length && (box->filled == 0) == is_send) {
            const size_t piece = std::min(SLOT, length - done);
            if (is_send) memcpy(box->bytes, bytes + done, piece), box->total = length;
            else if (box->total != length) reject("a send and its receive differ in size");
            else memcpy(bytes + done, box->bytes, piece);
            box->filled = is_send ? piece : 0;
            done += piece;
        }
        return done == length;
    }
};

}  // namespace

struct ncclComm {
    int rank, ranks;
    Meeting *meeting;
    Profiler profiler;
    ncclResult_t async_error = ncclSuccess;
    int windows_opened = 0;
    // Each graph that holds one of its calls shares this.
    std::shared_ptr<void> graphs = std::make_shared<int>();

    Message send(int peer, char *bytes, size_t length) { return {&meeting->mail[rank][checked(peer)], true, bytes, length}; }
    Message receive(int peer, char *bytes, size_t length) { return {&meeting->mail[checked(peer)][rank], false, bytes, length}; }
    int checked(int peer) { return peer >= 0 && peer < ranks ? peer : (reject("a peer is out of range"), 0); }
};

namespace {

int group_depth = 0;
std::vector<Message> grouped;
std::pair<ncclComm_t, CUstream> group_target;
const char *last_error = "";

FILE *debug_file = nullptr;
bool logs_tuning = false;

struct Registered { ncclComm_t comm; const char *start; size_t bytes; const char *kind; };
std::map<void *, Registered> registered;
std::map<const void *, size_t> own_allocations;

int version() { return setting("STANDIN_NCCL_VERSION", 21800); }
void needs(int release, const std::string &what) {
    if (version() < release) reject("this release of NCCL has no " + what);
}

size_t width(ncclDataType_t type) {
    if (type >= ncclFloat8e4m3) needs(setting("STANDIN_CAPABILITY", 9) < 9 ? INT32_MAX : 22400, "8-bit floats on this GPU");
    return (const size_t[]){1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1}[type];
}

// Queues all the messages as one piece of stream work, followed by `then`.
ncclResult_t launch(ncclComm_t comm, CUstream stream, std::vector<Message> messages, std::function<void()> then = [] {}) {
    if (uintptr_t(stream) < 16) reject("NCCL was given the default stream");
    retain_in_graph(stream, comm->graphs);
    const bool is_struck = comm->rank == 1 && std::any_of(messages.begin(), messages.end(), [](auto &one) { return one.length >= 4096; });
    enqueue(stream, [=]() mutable {
        if (is_struck && fault("nccl-async-error")) comm->async_error = ncclRemoteError, last_error = "the stand-in's peer went away";
        if (is_struck && (fault("nccl-async-error") || fault("nccl-hang"))) return false;
        bool is_done = true;
        for (Message &message : messages) is_done &= message.advance();
        if (!is_done) return sched_yield(), false;
        if (getenv("STANDIN_MICROS")) usleep(setting("STANDIN_MICROS", 0));
        return then(), true;
    });
    return ncclSuccess;
}

struct Brain {
    uint16_t bits;
    Brain(float value = 0) : bits((std::bit_cast<uint32_t>(value) + 0x7fff + (std::bit_cast<uint32_t>(value) >> 16 & 1)) >> 16) {}
    operator float() const { return std::bit_cast<float>(uint32_t(bits) << 16); }
};

// Rounds to the nearest of the finite values, by trying each.
template <int MANTISSA> struct Tiny {
    uint8_t bits = 0;
    Tiny(float value = 0) {
        const int finite = MANTISSA == 3 ? 0x7f : 0x7c;
        while (bits + 1 < finite && std::abs(value) - magnitude(bits) > magnitude(bits + 1) - std::abs(value)) bits++;
        bits |= std::signbit(value) << 7;
    }
    static float magnitude(int code) {
        const int exponent = code >> MANTISSA, bias = MANTISSA == 3 ? 7 : 15, fraction = code & ((1 << MANTISSA) - 1);
        return std::ldexp(float(exponent ? fraction + (1 << MANTISSA) : fraction), std::max(exponent, 1) - bias - MANTISSA);
    }
    operator float() const { return bits & 0x80 ? -magnitude(bits & 0x7f) : magnitude(bits); }
};

// As NCCL does, a floating-point average scales each input by 1/n in the element type and then sums.
template <typename T> void reduce_as(char *output, const char *inputs, size_t count, int ranks, ncclRedOp_t op) {
    const bool prescales = op == ncclAvg && !std::is_integral_v<T>;
    for (size_t index = 0; index < count; index++) {
        auto input = [&](int rank) {
            const T value = ((const T *)inputs)[rank * count + index];
            return prescales ? T(value * T(1.0 / ranks)) : value;
        };
        T result = input(0);
        for (int rank = 1; rank < ranks; rank++) {
            const T next = input(rank);
            result = op == ncclProd ? T(result * next) : op == ncclMin ? std::min(result, next) : op == ncclMax ? std::max(result, next) : T(result + next);
        }
        ((T *)output)[index] = op == ncclAvg && !prescales ? T(result / T(ranks)) : result;
    }
}

// Sends `count` elements from `input + peer * stride` to each peer that `wants` them, and reduces what arrives.
ncclResult_t reduction(const void *input, void *output, size_t count, size_t stride, ncclDataType_t type, ncclRedOp_t op,
                       ncclComm_t comm, CUstream stream, std::function<bool(int)> wants) {
    const size_t bytes = count * width(type);
    char *own = behind(input, (comm->ranks - 1) * stride + bytes), *result = wants(comm->rank) ? behind(output, bytes) : nullptr;
    const bool overlaps = result && result < own + (comm->ranks - 1) * stride + bytes && own < result + bytes;
    if (overlaps && result != own + comm->rank * stride) reject("buffers overlap, but not as NCCL's in-place rule says");
    auto arrived = std::make_shared<std::vector<char>>(result ? comm->ranks * bytes : 0);
    std::vector<Message> messages;
    for (int peer = 0; peer < comm->ranks; peer++) {
        if (wants(peer)) messages.push_back(comm->send(peer, own + peer * stride, bytes));
        if (result) messages.push_back(comm->receive(peer, arrived->data() + peer * bytes, bytes));
    }
    static constexpr decltype(&reduce_as<float>) by_type[] = {
        reduce_as<int8_t>,   reduce_as<uint8_t>,  reduce_as<int32_t>, reduce_as<uint32_t>, reduce_as<int64_t>,
        reduce_as<uint64_t>, reduce_as<_Float16>, reduce_as<float>,   reduce_as<double>,   reduce_as<Brain>,
        reduce_as<Tiny<3>>,  reduce_as<Tiny<2>>};
    return launch(comm, stream, messages, [=] { by_type[type](result, arrived->data(), result ? count : 0, comm->ranks, op); });
}

ncclResult_t post(Message message, ncclComm_t comm, CUstream stream) {
    ncclGroupStart();
    grouped.push_back(message);
    group_target = {comm, stream};
    return ncclGroupEnd();
}

// As in NCCL, this empties the file.
void read_debug_settings() {
    if (debug_file && debug_file != stdout) fclose(debug_file);
    const bool is_on = getenv("NCCL_DEBUG") && !strcmp(getenv("NCCL_DEBUG"), "INFO");
    debug_file = !is_on ? nullptr : getenv("NCCL_DEBUG_FILE") ? fopen(getenv("NCCL_DEBUG_FILE"), "w") : stdout;
    logs_tuning = is_on && getenv("NCCL_DEBUG_SUBSYS") && strstr(getenv("NCCL_DEBUG_SUBSYS"), "TUNING");
}

// An all-reduce's algorithm and protocol: as forced, as the example tuner's file says, or else by its size.
std::string choose(size_t bytes, int ranks) {
    char algorithm[32], protocol[32];
    if (getenv("NCCL_ALGO") && getenv("NCCL_PROTO") && sscanf(getenv("NCCL_ALGO"), "allreduce:%31[a-z]", algorithm) && sscanf(getenv("NCCL_PROTO"), "allreduce:%31[a-z0-9]", protocol))
        return std::string(algorithm) + "," + protocol;
    // Like the example tuner it reads the file once, so that a call outside the rules pays nothing for them.
    static const std::vector<std::string> rules = [] {
        std::ifstream file(getenv("NCCL_TUNER_PLUGIN") && getenv("NCCL_TUNER_CONFIG_FILE") ? getenv("NCCL_TUNER_CONFIG_FILE") : "");
        std::vector<std::string> lines;
        for (std::string line; getline(file, line);)
            if (!line.starts_with('#')) lines.push_back(line);
        return lines;
    }();
    size_t first, last;
    int members;
    for (const std::string &line : rules)
        if (sscanf(line.c_str(), "allreduce,%zu,%zu,%31[^,],%31[^,],0,-1,%d", &first, &last, algorithm, protocol, &members) == 5 && first <= bytes && bytes <= last && members == ranks)
            return std::string(algorithm) + "," + protocol;
    return bytes < 4096 ? "tree,ll" : "ring,simple";
}

void log_all_reduce(ncclComm_t comm, const void *input, size_t bytes) {
    if (comm->rank > 0) return;
    if (logs_tuning && bytes > 0) {
        std::string choice = choose(bytes, comm->ranks);
        for (char &letter : choice) letter = toupper(letter);
        choice.replace(choice.find(','), 1, " proto ");
        fprintf(debug_file, "host:1:1 [0] NCCL INFO AllReduce: %zu Bytes -> Algo %s channel{Lo..Hi}={0..0}\n", bytes, choice.c_str());
        fflush(debug_file);
    }
    if (FILE *calls = getenv("STANDIN_CALLS") ? fopen(getenv("STANDIN_CALLS"), "a") : nullptr) {
        const char *kind = "unregistered";
        for (const auto &[handle, buffer] : registered)
            if (buffer.comm == comm && input >= buffer.start && input < buffer.start + buffer.bytes) kind = buffer.kind;
        fprintf(calls, "%s %s %s\n", kind, comm->graphs.use_count() > 1 ? "captured" : "plain", logs_tuning ? "logged" : "quiet");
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
    if (!debug_file) read_debug_settings();
    FILE *log = debug_file;
    if (!log) return;
    const char *via = getenv("STANDIN_VIA") ? getenv("STANDIN_VIA") : "P2P/stand-in";
    fprintf(log, "%s:%d:%d [0] NCCL INFO Channel 00/0 : %d[0] -> %d[0] via %s\n", host, getpid(), getpid(), comm.rank, (comm.rank + 1) % comm.ranks, via);
    fflush(log);
}

}  // namespace

ncclResult_t ncclGetVersion(int *code) { return *code = version(), ncclSuccess; }
void ncclResetDebugInit() { needs(22400, "ncclResetDebugInit"), read_debug_settings(); }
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
    for (meeting->arrived++; meeting->arrived < ranks;) usleep(100);
    for (int other = 0; other < ranks; other++)
        if (other != rank && !strcmp(meeting->gpus[other], meeting->gpus[rank])) return last_error = "Duplicate GPU detected", ncclInvalidUsage;
    *comm = new ncclComm{rank, ranks, meeting, {version() >= 22700, std::hash<std::string>()(id.internal), ranks, rank}};
    return log_transport(**comm, host), ncclSuccess;
}

ncclResult_t ncclGroupStart() { return group_depth++, ncclSuccess; }
ncclResult_t ncclGroupEnd() {
    if (--group_depth > 0 || grouped.empty()) return ncclSuccess;
    return launch(group_target.first, group_target.second, std::exchange(grouped, {}));
}
ncclResult_t ncclSend(const void *input, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
    return post(comm->send(peer, behind(input, count * width(type)), count * width(type)), comm, stream);
}
ncclResult_t ncclRecv(void *output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
    return post(comm->receive(peer, behind(output, count * width(type)), count * width(type)), comm, stream);
}

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    const std::string choice = choose(count * width(type), comm->ranks);
    if (!choice.starts_with("ring") && !choice.starts_with("tree")) return last_error = "no algorithm/protocol available for function AllReduce", ncclInvalidUsage;
    if (getenv("STANDIN_QUICK") && choice != getenv("STANDIN_QUICK")) enqueue(stream, [] { return usleep(10000), true; });
    void *call = comm->profiler.queued("AllReduce", count, type == ncclFloat ? "ncclFloat32" : "Unknown");
    auto began = std::make_shared<uint64_t>();
    if (call) enqueue(stream, [=] { return *began = Profiler::now(), true; });
    const ncclResult_t result = reduction(input, output, count, 0, type, op, comm, stream, [](int) { return true; });
    if (call) enqueue(stream, [=] { return comm->profiler.ran(call, *began), true; });
    return log_all_reduce(comm, input, count * width(type)), result;
}
ncclResult_t ncclReduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    return reduction(input, output, count, 0, type, op, comm, stream, [=](int rank) { return rank == root; });
}
ncclResult_t ncclReduceScatter(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return reduction(input, output, count, count * width(type), type, op, comm, stream, [](int) { return true; });
}

ncclResult_t ncclAllGather(const void *input, void *output, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
    const size_t bytes = count * width(type);
    char *own = behind(input, bytes), *all = behind(output, comm->ranks * bytes);
    if (own >= all && own < all + comm->ranks * bytes && own != all + comm->rank * bytes) reject("buffers overlap, but not as NCCL's in-place rule says");
    std::vector<Message> messages;
    for (int peer = 0; peer < comm->ranks; peer++) messages.insert(messages.end(), {comm->send(peer, own, bytes), comm->receive(peer, all + peer * bytes, bytes)});
    return launch(comm, stream, messages);
}

ncclResult_t ncclBroadcast(const void *input, void *output, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
    const size_t bytes = count * width(type);
    std::vector<Message> messages{comm->receive(root, behind(output, bytes), bytes)};
    for (int peer = 0; comm->rank == root && peer < comm->ranks; peer++) messages.push_back(comm->send(peer, behind(input, bytes), bytes));
    return launch(comm, stream, messages);
}
