// The kernel launches of libcuda.so.1. collscope's own kernels run on the host. One of NCCL's moves the data of the calls
// before it, and leaves the time stamps from which NCCL's proxy thread makes the profiler's events.
#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <span>
#include <thread>
#include <utility>

#include "runtime.h"

using namespace standin;

thread_local std::vector<Work> standin::unlaunched;

struct CUfunc_st { std::string name; };

namespace {

// The start of ncclDevKernelArgs. The first batch of each channel follows it, in the channels' order.
struct alignas(16) KernelArguments {
    void *const *communicator;
    uint64_t channel_mask;
    uint64_t storage_of_works[2];
};

// ncclDevWorkBatch.
struct Batch {
    uint32_t jump_to_next : 14, is_extended_by_next : 1, type_and_function : 17, base;
    uint64_t works;
};

// ncclDevProfiler: a channel's latest works.
struct Ring {
    struct { std::atomic<uint64_t> number, time; } stamps[64];
};

// The rings for starts, and those for ends.
using Rings = std::pair<Ring *, Ring *>;
// By channel: how many works run side by side.
using Round = std::map<int, int>;

auto &kernel_names = everlasting<std::map<const void *, std::string>>();

// Their place in NCCL's structure varies by release, but they are always its first two neighbours that point to large
// pinned blocks of one size. Before 2.27 there are none.
Rings find_rings(std::span<void *const> words) {
    const auto are_rings = [](void *one, void *other) {
        const Block *first = block_of(one), *second = block_of(other);
        return first && second && first != second && first->is_pinned && second->is_pinned && first->bytes == second->bytes &&
               first->bytes >= 64 * sizeof(Ring);
    };
    const auto found = std::adjacent_find(words.begin(), words.end(), are_rings);
    return found == words.end() ? Rings{} : Rings{(Ring *)found[0], (Ring *)found[1]};
}

std::vector<Round> rounds_of(const KernelArguments &arguments) {
    std::vector<Round> rounds;
    const Batch *first = (const Batch *)(&arguments + 1);
    for (uint64_t mask = arguments.channel_mask; mask; mask &= mask - 1) {
        size_t round = 0;
        for (const Batch *batch = first++;; batch += batch->jump_to_next) {
            rounds.resize(std::max(rounds.size(), round + 1));
            rounds[round][std::countr_zero(mask)] += std::popcount(batch->works);
            round += !batch->is_extended_by_next;
            if (!batch->jump_to_next) break;
        }
    }
    return rounds;
}

// Each ring numbers its works from 1.
void stamp(Ring *rings, const Round &round) {
    const uint64_t now = gpu_time();
    for (auto [channel, works] : round) {
        auto &stamps = rings[channel].stamps;
        uint64_t number = 0;
        for (const auto &known : stamps) number = std::max<uint64_t>(number, known.number);
        while (works--) number++, stamps[number % 64].time = now, stamps[number % 64].number = number;
    }
}

// The calls of one group advance together, because a receive may be waiting for a later send.
void move_data(std::vector<Work> transfers) {
    while (std::erase_if(transfers, [](Work &transfer) { return transfer(); }), !transfers.empty())
        std::this_thread::sleep_for(std::chrono::microseconds(20));
}

void launch(const void *function, CUstream stream, unsigned blocks, std::string arguments) {
    const std::string name = kernel_names[function];
    const bool is_quick = getenv("STANDIN_QUICK") && name.find(getenv("STANDIN_QUICK")) != name.npos;
    const std::chrono::microseconds duration(setting("STANDIN_MICROS", 0) / (is_quick ? 4 : 1));
    enqueue(stream, [=, transfers = std::exchange(unlaunched, {})] {
        Rings rings;
        std::vector<Round> rounds(1);
        if (name.find("ncclDevKernel") != name.npos && !arguments.empty()) {
            const auto &plain = *(const KernelArguments *)arguments.data();
            rings = find_rings({plain.communicator, 32});
            if (rings.first) rounds = rounds_of(plain);
        } else {
            // A kernel for symmetric windows has its rings among its arguments, and one work for each block.
            rings = find_rings({(void *const *)arguments.data(), arguments.size() / sizeof(void *)});
            for (unsigned block = 0; block < blocks; block++) rounds[0][block] = 1;
        }
        for (const Round &round : rounds) {
            if (rings.first) stamp(rings.first, round);
            if (&round == &rounds[0]) move_data(transfers);
            std::this_thread::sleep_for(duration / rounds.size());
            if (rings.first) stamp(rings.second, round);
        }
        return true;
    });
}

}  // namespace

void standin::name_kernel(const void *function, const char *name) { kernel_names[function] = name; }

// NCCL gives its arguments as CU_LAUNCH_PARAM_BUFFER_POINTER, the buffer, CU_LAUNCH_PARAM_BUFFER_SIZE and the size.
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **, void **extra) {
    launch(function, config->hStream, config->gridDimX, extra ? std::string((char *)extra[1], *(size_t *)extra[3]) : "");
    return CUDA_SUCCESS;
}
// Up to 2.21.
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *function, void **) {
    return launch(function, config->stream, 0, ""), cudaSuccess;
}
cudaError_t cudaGetFuncBySymbol(cudaFunction_t *function, const void *symbol) { return as_runtime(answer(function, symbol)); }
// The structure has grown since the runtime of the oldest wheels, so only its start is filled.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    return memset(attributes, 0, offsetof(cudaFuncAttributes, preferredShmemCarveout)), cudaSuccess;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) { return answer(module, image); }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *name) { return answer(function, new CUfunc_st{name}); }
CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned,
                        CUstream stream, void **arguments, void **) {
    return enqueue(stream, kernel_work(function->name, blocks, threads, arguments)), CUDA_SUCCESS;
}

DOES_NOTHING(cudaFuncSetAttribute)
DOES_NOTHING(cudaLaunchKernel)
