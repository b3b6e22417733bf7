// libnccl.so.2, in front of NVIDIA's. Each call notes the data that it moves, for the next kernel, and goes on to the real one.
// The loader finds all other functions in NVIDIA's library, which this one depends on.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <map>
#include <utility>

#include "../standins/transfers.h"
#include "runtime.h"

using namespace standin;

#define REAL(function) ((decltype(&function))dlsym(dlopen("libnccl_real.so", RTLD_NOW | RTLD_NOLOAD), #function))

namespace {

auto &members = everlasting<std::map<ncclComm_t, Member>>();
thread_local int group_depth = 0;
thread_local Transfer grouped;
thread_local CUstream group_stream;

// A group may need no kernel, as on a communicator of one rank. Its data must still move.
ncclResult_t end_group(const std::function<ncclResult_t()> &real) {
    unlaunched = {std::exchange(grouped, {})};
    const ncclResult_t result = real();
    for (const Work &work : std::exchange(unlaunched, {}))
        if (result == ncclSuccess) enqueue(group_stream, work);
    return result;
}

ncclResult_t call(const Transfer &transfer, CUstream stream, const std::function<ncclResult_t()> &real) {
    grouped.add(transfer);
    group_stream = stream;
    return group_depth ? real() : end_group(real);
}

}  // namespace

// The ranks meet in a file that is named after their id, and that goes once all have it.
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
    const std::string name = "/stand-in-nccl-" + std::to_string(std::hash<std::string_view>()({id.internal, sizeof id.internal}));
    const Member member{rank, ranks, Mail::in(shm_open(name.c_str(), O_RDWR | O_CREAT, 0600))};
    const ncclResult_t result = REAL(ncclCommInitRank)(comm, ranks, id, rank);
    shm_unlink(name.c_str());
    if (result == ncclSuccess) members[*comm] = member;
    return result;
}

ncclResult_t ncclGroupStart() { return group_depth++, REAL(ncclGroupStart)(); }
ncclResult_t ncclGroupEnd() { return --group_depth ? REAL(ncclGroupEnd)() : end_group(REAL(ncclGroupEnd)); }

ncclResult_t ncclSend(const void *input, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
    return call(members.at(comm).send(input, count, type, peer), stream, [&] { return REAL(ncclSend)(input, count, type, peer, comm, stream); });
}
ncclResult_t ncclRecv(void *output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
    return call(members.at(comm).receive(output, count, type, peer), stream, [&] { return REAL(ncclRecv)(output, count, type, peer, comm, stream); });
}
ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return call(members.at(comm).all_reduce(input, output, count, type, op), stream,
                [&] { return REAL(ncclAllReduce)(input, output, count, type, op, comm, stream); });
}
ncclResult_t ncclReduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    return call(members.at(comm).reduce(input, output, count, type, op, root), stream,
                [&] { return REAL(ncclReduce)(input, output, count, type, op, root, comm, stream); });
}
ncclResult_t ncclReduceScatter(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return call(members.at(comm).reduce_scatter(input, output, count, type, op), stream,
                [&] { return REAL(ncclReduceScatter)(input, output, count, type, op, comm, stream); });
}
ncclResult_t ncclAllGather(const void *input, void *output, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
    return call(members.at(comm).all_gather(input, output, count, type), stream,
                [&] { return REAL(ncclAllGather)(input, output, count, type, comm, stream); });
}
ncclResult_t ncclBroadcast(const void *input, void *output, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
    return call(members.at(comm).broadcast(input, output, count, type, root), stream,
                [&] { return REAL(ncclBroadcast)(input, output, count, type, root, comm, stream); });
}
