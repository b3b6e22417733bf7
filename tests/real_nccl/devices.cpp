// The devices and contexts of libcuda.so.1, and how NCCL finds the driver's functions.
#include <dlfcn.h>
#include <unistd.h>

#include "runtime.h"

using namespace standin;

namespace {

constexpr int VERSION = 12090;
// A context is its GPU's number plus this.
constexpr uintptr_t FIRST_CONTEXT = 0x100;
// A thread that has chosen no GPU, such as the one that runs the streams, gets the last that any chose.
int last_chosen = 0;
thread_local int chosen = -1;

}  // namespace

int standin::current_gpu() { return chosen < 0 ? last_chosen : chosen; }

CUresult cuDriverGetVersion(int *version) { return answer(version, VERSION); }
CUresult cuDeviceGetCount(int *count) { return answer(count, gpus()); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return answer(device, ordinal); }
CUresult cuDeviceGetName(char *name, int length, CUdevice) { return snprintf(name, length, "%s", NAME), CUDA_SUCCESS; }
CUresult cuDeviceGetPCIBusId(char *address, int length, CUdevice device) {
    return snprintf(address, length, "0000:%02X:00.0", bus_of(device)), CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { return memset(uuid, device + 1, sizeof *uuid), CUDA_SUCCESS; }

// Those of an H100, without NVLS.
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return answer(value, 9);
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return answer(value, 132);
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return answer(value, 227 << 10);
        case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return answer(value, 1);
        default: return answer(value, 0);
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return answer(context, FIRST_CONTEXT + device); }
CUresult cuCtxGetCurrent(CUcontext *context) { return cuDevicePrimaryCtxRetain(context, current_gpu()); }
CUresult cuCtxGetDevice(CUdevice *device) { return answer(device, current_gpu()); }
CUresult cuCtxSetCurrent(CUcontext context) {
    if (context) cudaSetDevice(uintptr_t(context) - FIRST_CONTEXT);
    return CUDA_SUCCESS;
}
CUresult cuGetErrorString(CUresult, const char **text) { return answer(text, "refused by the stand-in"); }
CUresult cuGetErrorName(CUresult result, const char **name) { return cuGetErrorString(result, name); }

cudaError_t cudaSetDevice(int device) { return last_chosen = chosen = device, cudaSuccess; }
cudaError_t cudaGetDevice(int *device) { return as_runtime(cuCtxGetDevice(device)); }
cudaError_t cudaGetDeviceCount(int *count) { return as_runtime(cuDeviceGetCount(count)); }
cudaError_t cudaDriverGetVersion(int *version) { return as_runtime(cuDriverGetVersion(version)); }
cudaError_t cudaRuntimeGetVersion(int *version) { return as_runtime(cuDriverGetVersion(version)); }
cudaError_t cudaDeviceCanAccessPeer(int *can, int, int) { return as_runtime(answer(can, 1)); }
cudaError_t cudaDeviceGetPCIBusId(char *address, int length, int device) { return as_runtime(cuDeviceGetPCIBusId(address, length, device)); }
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device) {
    return as_runtime(cuDeviceGetAttribute(value, CUdevice_attribute(attribute), device));
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    *properties = {};
    properties->totalGlobalMem = memory_bytes();
    cuDeviceGetName(properties->name, sizeof properties->name, device);
    cuDeviceGetUuid_v2(&properties->uuid, device);
    cuDeviceGetAttribute(&properties->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    return as_runtime(cuDeviceGetAttribute(&properties->multiProcessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
}
const char *cudaGetErrorString(cudaError_t) { return "refused by the stand-in"; }

// NCCL does without some of those that it asks for.
cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long, cudaDriverEntryPointQueryResult *status) {
    static void *const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    *function = dlsym(driver, name) ?: dlsym(driver, (std::string(name) + "_v2").c_str());
    if (status) *status = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned, unsigned long long flags,
                                             cudaDriverEntryPointQueryResult *status) {
    return cudaGetDriverEntryPoint(name, function, flags, status);
}

DOES_NOTHING(cuInit)
DOES_NOTHING(cudaGetLastError)
DOES_NOTHING(cudaDeviceSetLimit)
DOES_NOTHING(cudaDeviceEnablePeerAccess)
