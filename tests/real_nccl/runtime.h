// What lets the host side of NVIDIA's own libnccl.so.2 run without a GPU. `with-nccl` starts a command on it.
//
// NCCL chooses algorithms and channels, loads plugins, checks arguments and writes its log as it does on hardware. Its kernels
// do not run: the data is moved beside them, and they take a made-up time. So nothing here measures anything.
//
// STANDIN_MICROS  how long each of NCCL's kernels takes at least
// STANDIN_QUICK   a part of some kernels' names, such as TREE. Those take a quarter of that time
// The settings of ../standins/standin.h and nvml.cpp hold too.
#pragma once
#include <cuda_runtime_api.h>

#include <cstdint>
#include <vector>

#include "../standins/standin.h"

// Defines a function that answers with success whatever its arguments are.
#define DOES_NOTHING(name)                 \
    extern "C" int name##_stub() asm(#name); \
    int name##_stub() { return 0; }

namespace standin {

// A mapped file in memory. Another process reaches it through the descriptor.
struct Block {
    char *start;
    size_t bytes;
    int file;
    bool is_pinned;
};

// The one that holds this address, or null.
const Block *block_of(const void *address);
// Nanoseconds since 1970, as NVIDIA's GPUs count.
uint64_t gpu_time();

// The transfers of the calls that this thread has made since its last kernel. The next one runs them.
extern thread_local std::vector<Work> unlaunched;
// Tells the name of the kernel that a function of NCCL's launches.
void name_kernel(const void *function, const char *name);

template <typename Out, typename Value> CUresult answer(Out *out, Value value) { return *out = Out(value), CUDA_SUCCESS; }
// The runtime and the driver number their errors alike.
inline cudaError_t as_runtime(CUresult result) { return cudaError_t(result); }

// NCCL's threads go on while the process exits, so what they use is never destroyed.
template <typename T> T &everlasting() { return *new T; }

}  // namespace standin
