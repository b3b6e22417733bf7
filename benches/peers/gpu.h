// What the GPU peers share. They use only the driver API, so they build without a CUDA toolkit.
#pragma once
#include <cuda.h>
#include <stdio.h>

#include "stopwatch.h"

#define MUST(call)                                                     \
    do {                                                               \
        const int status = (call);                                     \
        if (status) fprintf(stderr, "%s returned %d\n", #call, status), exit(1); \
    } while (0)

static inline CUstream open_gpu(int local_rank) {
    int count;
    CUdevice device;
    CUcontext context;
    CUstream stream;
    MUST(cuInit(0));
    MUST(cuDeviceGetCount(&count));
    MUST(cuDeviceGet(&device, local_rank % count));
    MUST(cuDevicePrimaryCtxRetain(&context, device));
    MUST(cuCtxSetCurrent(context));
    MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

// Device memory full of 1.0f, and its pinned twin.
static inline CUdeviceptr ones(size_t bytes, CUstream stream, void **pinned) {
    CUdeviceptr buffer;
    MUST(cuMemAlloc(&buffer, bytes));
    MUST(cuMemHostAlloc(pinned, bytes, 0));
    for (size_t i = 0; i < bytes / sizeof(float); i++) ((float *)*pinned)[i] = 1;
    MUST(cuMemcpyAsync(buffer, (CUdeviceptr)*pinned, bytes, stream));
    MUST(cuStreamSynchronize(stream));
    return buffer;
}
