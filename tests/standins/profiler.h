// RCCL's side of version 4 of the profiler interface, and its faults. A call is reported when it is queued. Its two
// channels are reported once the stream has run it, from another thread, with the GPU's own clock.
//
// Faults: profiler-late reports each call's channels only with the next call's, and profiler-missing never reports channel 1.
#pragma once
#include <dlfcn.h>

#include <chrono>
#include <thread>

#include "standin.h"

namespace standin {

class Profiler {
    enum Kind : uint8_t { COLLECTIVE = 2, CHANNEL = 64 };
    static constexpr int CHANNEL_STOP = 22;
    // The GPU's clock has nothing to do with the host's.
    static constexpr uint64_t CLOCK_OFFSET = uint64_t(1) << 60;

    struct Event {
        Kind kind;
        void *parent;
        int rank;
        union {
            struct { uint64_t number; const char *function; void *input, *output; size_t count; int root; const char *type; uint8_t channels, warps; const char *algorithm, *protocol; } call;
            struct { uint8_t index; uint64_t began; } channel;
        };
    };
    struct Plugin {
        const char *name;
        int (*init)(void **, int *, const char *, uint64_t, int, int, int, void *);
        int (*start)(void *, void **, Event *);
        int (*stop)(void *);
        int (*record)(void *, int, uint64_t *);
        int (*finalize)(void *);
    };
    struct Kernel { void *call; uint64_t began, ended; };

    Plugin *plugin = nullptr;
    void *library = nullptr, *context = nullptr;
    int wanted = 0, rank;
    uint64_t calls = 0;
    Kernel held{};

    void report(Kernel kernel) {
        for (uint8_t index = 0; kernel.call && wanted & CHANNEL && index < (fault("profiler-missing") ? 1 : 2); index++) {
            Event event{CHANNEL, kernel.call, rank, {}};
            event.channel = {index, kernel.began};
            void *handle = nullptr;
            plugin->start(context, &handle, &event);
            if (handle) plugin->record(handle, CHANNEL_STOP, &kernel.ended), plugin->stop(handle);
        }
    }

public:
    // An MI300's ticks 100 million times a second.
    static uint64_t now() { return CLOCK_OFFSET + std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(IS_AMD ? 10 : 1); }

    Profiler(bool is_supported, uint64_t hash, int ranks, int rank) : rank(rank) {
        if (is_supported && getenv("NCCL_PROFILER_PLUGIN")) library = dlopen(getenv("NCCL_PROFILER_PLUGIN"), RTLD_NOW | RTLD_LOCAL);
        if (library) plugin = (Plugin *)dlsym(library, "ncclProfiler_v4");
        if (plugin && plugin->init(&context, &wanted, "", hash, 1, ranks, rank, nullptr)) wanted = 0;
    }
    ~Profiler() {
        if (plugin) report(held), plugin->finalize(context);
        if (library) dlclose(library);
    }

    void *queued(const char *function, size_t count, const char *type) {
        void *handle = nullptr;
        Event event{COLLECTIVE, nullptr, rank, {}};
        event.call = {calls++, function, nullptr, nullptr, count, 0, type, 2, 16, "RING", "LL"};
        if (wanted & COLLECTIVE) plugin->start(context, &handle, &event);
        if (handle) plugin->stop(handle);
        return handle;
    }

    void ran(void *call, uint64_t began) {
        const Kernel kernel{call, began, now()};
        if (call) std::thread([&] { report(fault("profiler-late") ? std::exchange(held, kernel) : kernel); }).join();
    }
};

}  // namespace standin
