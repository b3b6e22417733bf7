// libcuda.so.1. Device memory starts as garbage and cannot be touched by the host; copies are bounds-checked;
// and queued work runs only when somebody waits for it, so a missing wait gives stale data every time.
//
// Faults: no-stream-wait, no-stream-query and no-event-wait make those waits return at once, as if the caller had left them out;
// stub answers as a toolkit's stub library does, and no-fabric-manager as a host whose NVSwitches are not set up.
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <sstream>
#include <utility>
#include <vector>

#include "standin.h"

using namespace standin;
using Clock = std::chrono::steady_clock;

struct CUgraph_st {
    std::vector<Work> work;
    std::vector<std::shared_ptr<void>> retained;
};
struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
    std::deque<Work> queue;
    std::unique_ptr<CUgraph_st> capture;
    bool was_queried = false;

    // Runs what it can, until the queue is empty or `reached` says so.
    bool advance(const std::function<bool()> &reached = [] { return false; }) {
        while (!reached() && !queue.empty()) {
            if (!queue.front()()) return false;
            queue.pop_front();
        }
        return true;
    }
};

struct CUevent_st {
    CUstream stream = nullptr;
    std::shared_ptr<Clock::time_point> passed;
    bool has_passed() const { return !passed || *passed != Clock::time_point{}; }
};

struct CUfunc_st { std::string name; };
struct CUmod_st { std::string ptx; };
struct CUctx_st { int gpu; };

namespace {

struct Allocation { size_t bytes; char *contents; };
std::map<uintptr_t, Allocation> on_device;
std::map<uintptr_t, Allocation> pinned;
size_t device_bytes_used = 0;
thread_local CUcontext current = nullptr;
CUstream_st default_stream;
thread_local int captures_under_way = 0;

// The driver fails such a call and spoils the capture.
void forbid_during_capture(bool is_capturing, const std::string &what) {
    if (is_capturing) reject(what + " during a capture");
}

CUstream_st &stream_of(CUstream stream) { return uintptr_t(stream) < 16 ? default_stream : *stream; }

const std::pair<const uintptr_t, Allocation> *holder(const std::map<uintptr_t, Allocation> &all, uintptr_t address) {
    auto after = all.upper_bound(address);
    if (after == all.begin()) return nullptr;
    --after;
    return address <= after->first + after->second.bytes ? &*after : nullptr;
}

// Ordinary host memory is taken as it is.
char *resolve(uintptr_t address, size_t bytes) {
    auto *found = holder(on_device, address);
    if (!found) found = holder(pinned, address);
    if (!found) return (char *)address;
    if (address + bytes > found->first + found->second.bytes) reject("an access runs past the end of its allocation");
    return found->second.contents + (address - found->first);
}

char *garbage(size_t bytes) { return (char *)memset(aligned_alloc(256, bytes / 256 * 256 + 512), 0xcd, bytes); }

std::vector<int> visible_gpus() {
    std::vector<int> visible;
    for (int gpu = 0; gpu < gpus(); gpu++) visible.push_back(gpu);
    // Each variable picks from what the one before has left.
    const auto variables = IS_AMD ? std::vector{"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"} : std::vector{"CUDA_VISIBLE_DEVICES"};
    for (const char *variable : variables) {
        if (!getenv(variable)) continue;
        const std::vector<int> all = std::exchange(visible, {});
        std::istringstream numbers(getenv(variable));
        for (size_t index; numbers >> index && index < all.size(); numbers.ignore()) visible.push_back(all[index]);
    }
    return visible;
}

template <typename Out, typename Value> CUresult answer(Out *out, Value value) { return *out = value, CUDA_SUCCESS; }

}  // namespace

void standin::retain_in_graph(CUstream stream, std::shared_ptr<void> token) {
    if (stream_of(stream).capture) stream_of(stream).capture->retained.push_back(token);
}

void standin::enqueue(CUstream stream, Work work) {
    if (stream_of(stream).capture) return stream_of(stream).capture->work.push_back(std::move(work));
    stream_of(stream).queue.push_back(std::move(work));
    stream_of(stream).was_queried = false;
}

char *standin::behind(const void *device, size_t bytes) {
    if (!holder(on_device, uintptr_t(device))) reject("a pointer that must be to device memory is not");
    return resolve(uintptr_t(device), bytes);
}

int standin::current_gpu() { return current ? current->gpu : (reject("no context is current"), -1); }

// Devices and contexts.

CUresult cuInit(unsigned) {
    if (fault("no-fabric-manager")) return CUDA_ERROR_SYSTEM_NOT_READY;
    return fault("stub") ? CUDA_ERROR_STUB_LIBRARY : visible_gpus().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}
CUresult cuGetErrorString(CUresult, const char **text) { return answer(text, "refused by the stand-in"); }
CUresult cuDeviceGetCount(int *count) { return answer(count, visible_gpus().size()); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return size_t(ordinal) < visible_gpus().size() ? answer(device, ordinal) : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetName(char *name, int length, CUdevice) {
    return snprintf(name, length, "%s%s", NAME, is_sliced() ? " MIG 1g.10gb" : ""), CUDA_SUCCESS;
}
CUresult cuDeviceGetPCIBusId(char *address, int length, CUdevice device) {
    return snprintf(address, length, "0000:%02X:00.0", bus_of(is_sliced() ? 0 : visible_gpus().at(device))), CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    char host[256] = {};
    gethostname(host, sizeof host - 1);
    const size_t parts[2] = {std::hash<std::string>{}(host), size_t(visible_gpus().at(device))};
    return memcpy(uuid, parts, sizeof parts), CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return answer(value, setting("STANDIN_CAPABILITY", 9));
    return answer(value, attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? 1 : 0);
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    static std::map<int, CUctx_st> contexts;
    if (const char *lock = getenv("STANDIN_EXCLUSIVE")) {
        const int file = open((lock + std::to_string(visible_gpus().at(device))).c_str(), O_CREAT | O_RDWR, 0600);
        if (lockf(file, F_TLOCK, 0)) return CUDA_ERROR_DEVICE_UNAVAILABLE;
    }
    return answer(context, &(contexts[device] = {visible_gpus().at(device)}));
}
CUresult cuCtxSetCurrent(CUcontext context) { return answer(&current, context); }
CUresult cuCtxGetCurrent(CUcontext *context) { return answer(context, current); }
CUresult cuCtxGetDevice(CUdevice *device) {
    const std::vector<int> visible = visible_gpus();
    return current ? answer(device, std::find(visible.begin(), visible.end(), current->gpu) - visible.begin()) : CUDA_ERROR_INVALID_CONTEXT;
}

// Memory.

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    current_gpu();
    return *total = memory_bytes(), answer(free, memory_bytes() - device_bytes_used);
}
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    forbid_during_capture(captures_under_way, "memory was allocated");
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    if (device_bytes_used + bytes > memory_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
    char *contents = garbage(bytes);
    void *seen = setting("STANDIN_UNIFIED", 0) ? contents : mmap(nullptr, bytes + 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    on_device[uintptr_t(seen)] = {bytes, contents};
    device_bytes_used += bytes;
    return answer(address, uintptr_t(seen));
}
CUresult cuMemFree(CUdeviceptr address) {
    const Allocation freed = on_device.at(address);
    free(freed.contents);
    device_bytes_used -= freed.bytes;
    return on_device.erase(address), CUDA_SUCCESS;
}
CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    if (flags & CU_MEMHOSTALLOC_WRITECOMBINED) reject("write-combined memory is slow for MPI to read");
    char *contents = garbage(bytes);
    pinned[uintptr_t(contents)] = {bytes, contents};
    return answer(address, contents);
}
CUresult cuMemFreeHost(void *address) { return pinned.erase(uintptr_t(address)), free(address), CUDA_SUCCESS; }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    current_gpu();
    enqueue(stream, [=] { return memmove(resolve(to, bytes), resolve(from, bytes), bytes), true; });
    return CUDA_SUCCESS;
}

// Streams and events.

CUresult cuStreamCreate(CUstream *stream, unsigned) { return answer(stream, new CUstream_st); }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) {
    forbid_during_capture(bool(stream_of(stream).capture), "a stream was waited for");
    while (!fault("no-stream-wait") && !stream_of(stream).advance()) sched_yield();
    return CUDA_SUCCESS;
}
// The first answer about new work is always "not yet".
CUresult cuStreamQuery(CUstream handle) {
    CUstream_st &stream = stream_of(handle);
    forbid_during_capture(bool(stream.capture), "a stream was queried");
    const bool may_run = std::exchange(stream.was_queried, true);
    return fault("no-stream-query") || stream.queue.empty() || (may_run && stream.advance()) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
CUresult cuEventCreate(CUevent *event, unsigned) { return answer(event, new CUevent_st); }
CUresult cuEventDestroy(CUevent event) { return delete event, CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) {
    forbid_during_capture(bool(stream_of(stream).capture), "an event that cannot be timed was recorded");
    *event = {stream, std::make_shared<Clock::time_point>()};
    enqueue(stream, [passed = event->passed] { return *passed = Clock::now(), true; });
    return CUDA_SUCCESS;
}
// Runs the stream up to the event and no further.
CUresult cuEventQuery(CUevent event) {
    stream_of(event->stream).advance([=] { return event->has_passed(); });
    return event->has_passed() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
CUresult cuEventSynchronize(CUevent event) {
    while (!fault("no-event-wait") && cuEventQuery(event) != CUDA_SUCCESS) sched_yield();
    return CUDA_SUCCESS;
}
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float *millis, CUevent start, CUevent end) {
    if (!start->passed || !end->passed) return CUDA_ERROR_INVALID_HANDLE;
    if (!start->has_passed() || !end->has_passed()) return CUDA_ERROR_NOT_READY;
    return answer(millis, std::chrono::duration<float, std::milli>(*end->passed - *start->passed).count());
}

// Graphs. Captured work does not run until it is launched, and each launch runs a fresh copy of it.

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    if (uintptr_t(stream) < 16) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    if (mode == CU_STREAM_CAPTURE_MODE_GLOBAL) reject("a global capture is spoilt by the calls of NCCL's own threads");
    return captures_under_way++, stream->capture = std::make_unique<CUgraph_st>(), CUDA_SUCCESS;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    return stream->capture ? (captures_under_way--, answer(graph, stream->capture.release())) : CUDA_ERROR_ILLEGAL_STATE;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long) {
    return answer(executable, new CUgraphExec_st{*graph});
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    for (const Work &work : executable->work) enqueue(stream, work);
    return CUDA_SUCCESS;
}
CUresult cuGraphExecDestroy(CUgraphExec executable) { return executable ? (delete executable, CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE; }
CUresult cuGraphDestroy(CUgraph graph) { return graph ? (delete graph, CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE; }

// Kernels.

CUresult cuModuleLoadData(CUmodule *module, const void *image) { return answer(module, new CUmod_st{(const char *)image}); }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    const bool is_there = module->ptx.find((IS_AMD ? " " : ".entry ") + std::string(name) + "(") != std::string::npos;
    return is_there ? answer(function, new CUfunc_st{name}) : CUDA_ERROR_NOT_FOUND;
}
CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                        unsigned, CUstream stream, void **arguments, void **) {
    if (blocks == 0 || threads == 0 || threads > 1024) return CUDA_ERROR_INVALID_VALUE;
    return enqueue(stream, kernel_work(function->name, blocks, threads, arguments)), CUDA_SUCCESS;
}

// What Open MPI's CUDA support needs besides.

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    const bool is_device = holder(on_device, address);
    switch (attribute) {
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return answer((unsigned *)value, is_device ? CU_MEMORYTYPE_DEVICE : 0);
        case CU_POINTER_ATTRIBUTE_CONTEXT: return answer((CUcontext *)value, is_device ? current : nullptr);
        case CU_POINTER_ATTRIBUTE_BUFFER_ID: return answer((unsigned long long *)value, holder(on_device, address)->first);
        case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: return answer((void **)value, nullptr);
        default: return answer((unsigned *)value, 0);
    }
}
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address) {
    for (unsigned index = 0; index < count; index++) cuPointerGetAttribute(values[index], attributes[index], address);
    return CUDA_SUCCESS;
}
CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address) {
    auto *found = holder(on_device, address);
    return found ? (*base = found->first, answer(bytes, found->second.bytes)) : CUDA_ERROR_NOT_FOUND;
}
CUresult cuPointerSetAttribute(const void *, CUpointer_attribute, CUdeviceptr) { return CUDA_SUCCESS; }
CUresult cuMemHostRegister(void *, size_t, unsigned) { return CUDA_SUCCESS; }
CUresult cuMemHostUnregister(void *) { return CUDA_SUCCESS; }
CUresult cuDeviceCanAccessPeer(int *can, CUdevice, CUdevice) { return answer(can, 0); }
CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned *flags, int *active) { return *flags = 0, answer(active, 1); }
CUresult cuCtxPushCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *) { return CUDA_SUCCESS; }
CUresult cuIpcGetEventHandle(CUipcEventHandle *, CUevent) { return CUDA_SUCCESS; }
CUresult cuIpcGetMemHandle(CUipcMemHandle *, CUdeviceptr) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuIpcOpenMemHandle(CUdeviceptr *, CUipcMemHandle, unsigned) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuIpcCloseMemHandle(CUdeviceptr) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *, void *) { return CUDA_ERROR_INVALID_VALUE; }
CUresult cuMemRelease(CUmemGenericAllocationHandle) { return CUDA_ERROR_INVALID_VALUE; }
CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *, CUmemGenericAllocationHandle) { return CUDA_ERROR_INVALID_VALUE; }
CUresult cuMemGetAccess(unsigned long long *, const CUmemLocation *, CUdeviceptr) { return CUDA_ERROR_INVALID_VALUE; }
CUresult cuMemPoolGetAccess(CUmemAccess_flags *, CUmemoryPool, CUmemLocation *) { return CUDA_ERROR_INVALID_VALUE; }
