// The memory of libcuda.so.1. NCCL's host code writes into its peers' device memory, so every allocation is a file that
// another process can map, and a handle of either kind is its descriptor.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "runtime.h"

using namespace standin;

namespace {

constexpr size_t PAGE = 4096, GRANULARITY = 2 << 20;
auto &blocks = everlasting<std::map<const void *, Block>>();
auto &blocks_lock = everlasting<std::recursive_mutex>();

struct IpcHandle {
    int pid, file;
    size_t bytes;
};

int new_file(size_t bytes) {
    const int file = memfd_create("stand-in-gpu", MFD_CLOEXEC);
    return ftruncate(file, bytes) ? -1 : file;
}

// At `*address` if that is given.
CUresult map(void **address, size_t bytes, int file, bool is_pinned) {
    void *start = mmap(*address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | (*address ? MAP_FIXED : 0), file, 0);
    if (start == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    const std::lock_guard guard(blocks_lock);
    blocks[start] = {(char *)start, bytes, file, is_pinned};
    return answer(address, start);
}

CUresult allocate(void **address, size_t bytes, bool is_pinned) {
    bytes = std::max<size_t>(bytes, 1);
    return *address = nullptr, map(address, bytes, new_file(bytes), is_pinned);
}

// At `address` if that is given.
void *reserve(void *address, size_t bytes) {
    return mmap(address, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0), -1, 0);
}

}  // namespace

const Block *standin::block_of(const void *address) {
    const std::lock_guard guard(blocks_lock);
    const auto after = blocks.upper_bound(address);
    const Block *before = after == blocks.begin() ? nullptr : &std::prev(after)->second;
    return before && address < before->start + before->bytes ? before : nullptr;
}

char *standin::behind(const void *device, size_t bytes) {
    if (bytes && !(block_of(device) && block_of(device) == block_of((const char *)device + bytes - 1))) reject("a range is not within one allocation");
    return (char *)device;
}

// Plain allocations.

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) { return allocate((void **)address, bytes, false); }
CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned) { return allocate(address, bytes, true); }
CUresult cuMemFreeHost(void *address) {
    const std::lock_guard guard(blocks_lock);
    if (auto freed = blocks.extract(address)) munmap(address, freed.mapped().bytes), close(freed.mapped().file);
    return CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr address) { return cuMemFreeHost((void *)address); }
CUresult cuMemGetInfo(size_t *free, size_t *total) { return answer(free, *total = memory_bytes()); }

cudaError_t cudaMalloc(void **address, size_t bytes) { return as_runtime(allocate(address, bytes, false)); }
cudaError_t cudaMallocAsync(void **address, size_t bytes, cudaStream_t) { return cudaMalloc(address, bytes); }
cudaError_t cudaMallocFromPoolAsync(void **address, size_t bytes, cudaMemPool_t, cudaStream_t) { return cudaMalloc(address, bytes); }
cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned) { return as_runtime(allocate(address, bytes, true)); }
cudaError_t cudaMallocHost(void **address, size_t bytes) { return cudaHostAlloc(address, bytes, 0); }
cudaError_t cudaFree(void *address) { return as_runtime(cuMemFreeHost(address)); }
cudaError_t cudaFreeHost(void *address) { return cudaFree(address); }
cudaError_t cudaFreeAsync(void *address, cudaStream_t stream) { return enqueue(stream, [=] { return cudaFree(address), true; }), cudaSuccess; }
cudaError_t cudaMemGetInfo(size_t *free, size_t *total) { return as_runtime(cuMemGetInfo(free, total)); }
cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const cudaMemPoolProps *) { return as_runtime(answer(pool, 1ul)); }
cudaError_t cudaHostGetDevicePointer(void **device, void *host, unsigned) { return as_runtime(answer(device, host)); }

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *address) {
    *(IpcHandle *)handle = {getpid(), block_of(address)->file, block_of(address)->bytes};
    return cudaSuccess;
}
cudaError_t cudaIpcOpenMemHandle(void **address, cudaIpcMemHandle_t handle, unsigned) {
    const auto [pid, file, bytes] = *(IpcHandle *)&handle;
    const std::string path = "/proc/" + std::to_string(pid) + "/fd/" + std::to_string(file);
    return *address = nullptr, as_runtime(map(address, bytes, open(path.c_str(), O_RDWR), false));
}
cudaError_t cudaIpcCloseMemHandle(void *address) { return cudaFree(address); }

// Virtual memory management, which NCCL's own buffers and its windows use.

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *, CUmemAllocationGranularity_flags) {
    return answer(bytes, GRANULARITY);
}
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties, unsigned long long) {
    return properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC ? CUDA_ERROR_NOT_PERMITTED : answer(handle, new_file(bytes));
}
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
    return answer(address, (uintptr_t(reserve(nullptr, bytes + GRANULARITY)) + GRANULARITY - 1) / GRANULARITY * GRANULARITY);
}
CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t, CUmemGenericAllocationHandle handle, unsigned long long) {
    return map((void **)&address, bytes, handle, false);
}
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    const std::lock_guard guard(blocks_lock);
    blocks.erase((void *)address);
    return reserve((void *)address, bytes), CUDA_SUCCESS;
}
CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    return block_of(address) ? answer(handle, block_of(address)->file) : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuMemExportToShareableHandle(void *file, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType, unsigned long long) {
    return answer((int *)file, dup(handle));
}
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *file, CUmemAllocationHandleType) {
    return answer(handle, dup(intptr_t(file)));
}
CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties, CUmemGenericAllocationHandle) {
    *properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, {CU_MEM_LOCATION_TYPE_DEVICE, current_gpu()}};
    return CUDA_SUCCESS;
}

// Questions about a pointer.

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *bytes, CUdeviceptr address) {
    const Block *block = block_of((void *)address);
    if (!block) return CUDA_ERROR_NOT_FOUND;
    if (start) *start = CUdeviceptr(block->start);
    if (bytes) *bytes = block->bytes;
    return CUDA_SUCCESS;
}
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    switch (attribute) {
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return cuMemGetAddressRange((CUdeviceptr *)value, nullptr, address);
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return cuMemGetAddressRange(nullptr, (size_t *)value, address);
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return block_of((void *)address) ? answer((int *)value, CU_MEMORYTYPE_DEVICE) : CUDA_ERROR_INVALID_VALUE;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return answer((int *)value, current_gpu());
        default: return answer((int *)value, 0);
    }
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *address) {
    const Block *block = block_of(address);
    const auto type = !block ? cudaMemoryTypeUnregistered : block->is_pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    *attributes = {type, current_gpu(), block ? (void *)address : nullptr, nullptr};
    return cudaSuccess;
}

// Filling and copying.

// NCCL clears hundreds of megabytes that it then never touches. Dropping the pages is quicker, and takes no memory.
cudaError_t cudaMemset(void *address, int value, size_t bytes) {
    const bool is_dropped = value == 0 && (uintptr_t(address) | bytes) % PAGE == 0 && madvise(address, bytes, MADV_REMOVE) == 0;
    if (!is_dropped) memset(address, value, bytes);
    return cudaSuccess;
}
cudaError_t cudaMemsetAsync(void *address, int value, size_t bytes, cudaStream_t) { return cudaMemset(address, value, bytes); }
cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind) { return memmove(to, from, bytes), cudaSuccess; }

// As with the real driver, a source in pageable memory may be reused as soon as the call returns.
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
    const auto staged = block_of(from) ? nullptr : std::make_shared<std::string>((const char *)from, bytes);
    return enqueue(stream, [=] { return memmove(to, staged ? staged->data() : from, bytes), true; }), cudaSuccess;
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return CUresult(cudaMemcpyAsync((void *)to, (void *)from, bytes, cudaMemcpyDefault, stream));
}

DOES_NOTHING(cuMemSetAccess)
DOES_NOTHING(cuMemRelease)
DOES_NOTHING(cuMemAddressFree)
DOES_NOTHING(cudaHostRegister)
DOES_NOTHING(cudaHostUnregister)
DOES_NOTHING(cudaMemPoolSetAttribute)
DOES_NOTHING(cudaMemPoolDestroy)
