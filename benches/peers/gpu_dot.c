// What one GPU can do with two vectors of BYTES each, by CUDA events. Usage: gpu_dot BYTES.
// Prints "name median_ns" for copying one vector each way, and for cuBLAS's two dot products.
#include <dlfcn.h>

#include "gpu.h"

enum { CALLS = 15 };

// The header would name a newer entry point, which CUDA 12.0 lacks.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *millis, CUevent start, CUevent end);

#define TIME(name, work)                                                \
    do {                                                                \
        double times[CALLS];                                            \
        for (int call = -2; call < CALLS; call++) {                     \
            float millis;                                               \
            MUST(cuEventRecord(start, stream));                         \
            MUST(work);                                                 \
            MUST(cuEventRecord(end, stream));                           \
            MUST(cuEventSynchronize(end));                              \
            MUST(cuEventElapsedTime(&millis, start, end));              \
            if (call >= 0) times[call] = millis * 1e6;                  \
        }                                                               \
        printf("%s %.0f\n", name, median(times, CALLS));                \
    } while (0)

int main(int argc, char **argv) {
    const size_t bytes = atoll(argv[1]);
    const CUstream stream = open_gpu(0);
    void *pinned, *small;
    const CUdeviceptr a = ones(bytes, stream, &pinned), b = ones(bytes, stream, &pinned), result = ones(8, stream, &small);
    CUevent start, end;
    MUST(cuEventCreate(&start, 0));
    MUST(cuEventCreate(&end, 0));
    TIME("copy-in", cuMemcpyAsync(a, (CUdeviceptr)pinned, bytes, stream));
    TIME("copy-out", cuMemcpyAsync((CUdeviceptr)pinned, a, bytes, stream));
    TIME("copy-within", cuMemcpyAsync(b, a, bytes, stream));

    // Loaded by hand, because its file name follows the toolkit's version.
    void *cublas = dlopen("libcublas.so.13", RTLD_NOW), *handle;
    if (!cublas) cublas = dlopen("libcublas.so.12", RTLD_NOW);
    if (!cublas) return fprintf(stderr, "%s\n", dlerror()), 1;
    typedef int (*Dot)(void *, int, CUdeviceptr, int, CUdeviceptr, int, CUdeviceptr);
    const int results_stay_on_device = 1;
    MUST(((int (*)(void **))dlsym(cublas, "cublasCreate_v2"))(&handle));
    MUST(((int (*)(void *, CUstream))dlsym(cublas, "cublasSetStream_v2"))(handle, stream));
    MUST(((int (*)(void *, int))dlsym(cublas, "cublasSetPointerMode_v2"))(handle, results_stay_on_device));
    const Dot sdot = (Dot)dlsym(cublas, "cublasSdot_v2"), ddot = (Dot)dlsym(cublas, "cublasDdot_v2");
    TIME("f32", sdot(handle, bytes / 4, a, 1, b, 1, result));
    TIME("f64", ddot(handle, bytes / 8, a, 1, b, 1, result));
}
