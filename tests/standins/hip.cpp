// libamdhip64.so.6: HIP's names, types and numbers, over the same strict device as the CUDA stand-in's.
//
// Faults: no-permission answers as HIP does to a user who may not open /dev/kfd.
#include <hip/hip_runtime_api.h>

#include "standin.h"

using namespace standin;

namespace {

hipError_t as_hip(CUresult result) {
    switch (result) {
        case CUDA_SUCCESS: return hipSuccess;
        case CUDA_ERROR_NO_DEVICE: return hipErrorNoDevice;
        case CUDA_ERROR_NOT_READY: return hipErrorNotReady;
        case CUDA_ERROR_OUT_OF_MEMORY: return hipErrorOutOfMemory;
        default: return hipErrorInvalidValue;
    }
}

void require(bool condition, const char *misuse) {
    if (!condition) reject(misuse);
}

}  // namespace

hipError_t hipInit(unsigned flags) { return fault("no-permission") ? hipErrorNoDevice : as_hip(cuInit(flags)); }
const char *hipGetErrorString(hipError_t) { return "refused by the stand-in"; }
hipError_t hipGetDeviceCount(int *count) { return as_hip(cuDeviceGetCount(count)); }
hipError_t hipDeviceGet(hipDevice_t *device, int ordinal) { return as_hip(cuDeviceGet(device, ordinal)); }
hipError_t hipDeviceGetName(char *name, int length, hipDevice_t device) { return as_hip(cuDeviceGetName(name, length, device)); }
hipError_t hipDeviceGetPCIBusId(char *address, int length, int device) { return as_hip(cuDeviceGetPCIBusId(address, length, device)); }
// As a GPU without a serial number answers.
hipError_t hipDeviceGetUuid(hipUUID *uuid, hipDevice_t) { return memset(uuid, '0', sizeof *uuid), hipSuccess; }
hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int) {
    // hipDeviceAttributeWallClockRate, in kHz, which these headers are too old for.
    if (int(attribute) == 10017) return *value = 100000, hipSuccess;
    require(attribute == hipDeviceAttributeMultiprocessorCount, "an attribute has another number in HIP");
    return *value = 1, hipSuccess;
}
hipError_t hipGetDevice(int *device) { return as_hip(cuCtxGetDevice(device)); }
hipError_t hipSetDevice(int device) {
    CUcontext context;
    const CUresult result = cuDevicePrimaryCtxRetain(&context, device);
    return as_hip(result ? result : cuCtxSetCurrent(context));
}

hipError_t hipMemGetInfo(size_t *free, size_t *total) { return as_hip(cuMemGetInfo(free, total)); }
hipError_t hipMalloc(void **address, size_t bytes) { return as_hip(cuMemAlloc((CUdeviceptr *)address, bytes)); }
hipError_t hipFree(void *address) { return as_hip(cuMemFree(CUdeviceptr(address))); }
hipError_t hipHostMalloc(void **address, size_t bytes, unsigned flags) {
    require(flags == hipHostMallocDefault, "pinned memory must be of the plain kind");
    return as_hip(cuMemHostAlloc(address, bytes, 0));
}
hipError_t hipHostFree(void *address) { return as_hip(cuMemFreeHost(address)); }
hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
    require(kind == hipMemcpyDefault, "a copy names a direction that it cannot know");
    return as_hip(cuMemcpyAsync(CUdeviceptr(to), CUdeviceptr(from), bytes, CUstream(stream)));
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    require(flags == hipStreamNonBlocking, "a stream waits for the default one");
    return as_hip(cuStreamCreate((CUstream *)stream, 0));
}
hipError_t hipStreamSynchronize(hipStream_t stream) { return as_hip(cuStreamSynchronize(CUstream(stream))); }
hipError_t hipStreamQuery(hipStream_t stream) { return as_hip(cuStreamQuery(CUstream(stream))); }
hipError_t hipStreamDestroy(hipStream_t stream) { return as_hip(cuStreamDestroy(CUstream(stream))); }
hipError_t hipEventCreate(hipEvent_t *event) { return as_hip(cuEventCreate((CUevent *)event, 0)); }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) { return as_hip(cuEventRecord(CUevent(event), CUstream(stream))); }
hipError_t hipEventSynchronize(hipEvent_t event) { return as_hip(cuEventSynchronize(CUevent(event))); }
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float *millis, CUevent start, CUevent end);
hipError_t hipEventElapsedTime(float *millis, hipEvent_t start, hipEvent_t end) { return as_hip(cuEventElapsedTime(millis, CUevent(start), CUevent(end))); }
hipError_t hipEventDestroy(hipEvent_t event) { return as_hip(cuEventDestroy(CUevent(event))); }

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
    require(mode == hipStreamCaptureModeThreadLocal, "a capture is spoilt by the calls of RCCL's own threads");
    return as_hip(cuStreamBeginCapture(CUstream(stream), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph) { return as_hip(cuStreamEndCapture(CUstream(stream), (CUgraph *)graph)); }
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *executable, hipGraph_t graph, unsigned long long flags) {
    return as_hip(cuGraphInstantiateWithFlags((CUgraphExec *)executable, CUgraph(graph), flags));
}
hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) { return as_hip(cuGraphLaunch(CUgraphExec(executable), CUstream(stream))); }
hipError_t hipGraphExecDestroy(hipGraphExec_t executable) { return as_hip(cuGraphExecDestroy(CUgraphExec(executable))); }
hipError_t hipGraphDestroy(hipGraph_t graph) { return as_hip(cuGraphDestroy(CUgraph(graph))); }

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    if (!std::string((const char *)image).starts_with(CODE_OBJECT)) return hipErrorInvalidImage;
    return as_hip(cuModuleLoadData((CUmodule *)module, image));
}
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    return as_hip(cuModuleGetFunction((CUfunction *)function, CUmodule(module), name));
}
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads, unsigned threads_y,
                                 unsigned threads_z, unsigned shared, hipStream_t stream, void **arguments, void **extra) {
    require(blocks_y * blocks_z * threads_y * threads_z == 1 && !shared && !extra, "a launch's arguments are out of order");
    return as_hip(cuLaunchKernel(CUfunction(function), blocks, 1, 1, threads, 1, 1, 0, CUstream(stream), arguments, nullptr));
}
