// OpenBLAS's dot product. Usage: openblas_dot f32|f64 BYTES..., where a size counts both vectors. Prints "bytes median_ns".
// OpenBLAS threads ddot but not sdot, so the vectors are split over OpenMP's threads here, and it gets one each.
#include <cblas.h>
#include <omp.h>
#include <stdio.h>
#include <string.h>

#include "stopwatch.h"

enum { MOST_CALLS = 2000 };

int main(int argc, char **argv) {
    const int is_double = !strcmp(argv[1], "f64");
    openblas_set_num_threads(1);
    for (int argument = 2; argument < argc; argument++) {
        const size_t bytes = atoll(argv[argument]), width = is_double ? 8 : 4, pairs = bytes / 2 / width;
        char *a = aligned_alloc(4096, bytes / 2), *b = aligned_alloc(4096, bytes / 2);
        for (size_t i = 0; i < pairs; i++) {
            if (is_double) ((double *)a)[i] = ((double *)b)[i] = 1 + i % 7;
            else ((float *)a)[i] = ((float *)b)[i] = 1 + i % 7;
        }
        const int calls = bytes <= 1 << 20 ? MOST_CALLS : bytes <= 16 << 20 ? 100 : 10, threads = omp_get_max_threads();
        const size_t part = pairs / threads;
        double times[MOST_CALLS], sum = 0;
        for (int call = -calls / 5; call < calls; call++) {
            const double began = now_ns();
            if (threads == 1) {
                sum += is_double ? cblas_ddot(part, (double *)a, 1, (double *)b, 1) : cblas_sdot(part, (float *)a, 1, (float *)b, 1);
            } else {
#pragma omp parallel reduction(+ : sum)
                {
                    const size_t start = omp_get_thread_num() * part;
                    sum += is_double ? cblas_ddot(part, (double *)a + start, 1, (double *)b + start, 1)
                                     : cblas_sdot(part, (float *)a + start, 1, (float *)b + start, 1);
                }
            }
            if (call >= 0) times[call] = now_ns() - began;
        }
        printf("%zu %.0f %g\n", bytes, median(times, calls), sum);
        free(a), free(b);
    }
}
