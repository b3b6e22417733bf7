// libcublas.so.12, with only what benches/peers/gpu_dot.c calls, so that scripts/gpu-check can be rehearsed.
#include "standin.h"

namespace {

CUstream stream;

template <typename T> int dot(int count, const T *a, const T *b, T *result) {
    auto on_host = [](const T *device, size_t elements) { return (T *)standin::behind(device, elements * sizeof(T)); };
    standin::enqueue(stream, [count, a = on_host(a, count), b = on_host(b, count), result = on_host(result, 1)] {
        double sum = 0;
        for (int index = 0; index < count; index++) sum += a[index] * b[index];
        return *result = sum, true;
    });
    return 0;
}

}  // namespace

extern "C" {
int cublasCreate_v2(void **) { return 0; }
int cublasSetPointerMode_v2(void *, int) { return 0; }
int cublasSetStream_v2(void *, CUstream chosen) { return stream = chosen, 0; }
int cublasSdot_v2(void *, int count, const float *a, int, const float *b, int, float *result) { return dot(count, a, b, result); }
int cublasDdot_v2(void *, int count, const double *a, int, const double *b, int, double *result) { return dot(count, a, b, result); }
}
