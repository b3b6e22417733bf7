// The usual fixed schedule for all-reduce, as a bare loop: 100 + 1,000 calls a size up to 8 KiB and
// 10 + 100 above, each after a barrier. An argument divides those counts.
// Prints "bytes median_ns mean_ns": the median of the slowest rank's times, and the mean over calls
// and ranks, which is what OSU prints.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stopwatch.h"

enum { LARGEST = 64 << 20, MOST_CALLS = 1000 };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const int divisor = argc > 1 ? atoi(argv[1]) : 1;
    float *input = aligned_alloc(4096, LARGEST), *output = aligned_alloc(4096, LARGEST);
    for (size_t i = 0; i < LARGEST / sizeof(float); i++) input[i] = 1.0f;
    memset(output, 0, LARGEST);

    for (size_t bytes = 8; bytes <= LARGEST; bytes *= 2) {
        const int calls = (bytes <= 8192 ? MOST_CALLS : 100) / divisor;
        double own[MOST_CALLS], slowest[MOST_CALLS], own_total = 0, total = 0;
        for (int call = -calls / 10; call < calls; call++) {
            MPI_Barrier(MPI_COMM_WORLD);
            const double began = now_ns();
            MPI_Allreduce(input, output, bytes / sizeof(float), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
            const double took = now_ns() - began;
            if (call >= 0) own_total += own[call] = took;
        }
        MPI_Reduce(own, slowest, calls, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
        MPI_Reduce(&own_total, &total, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
        if (rank == 0) printf("%zu %.0f %.0f\n", bytes, median(slowest, calls), total / calls / ranks);
    }
    MPI_Finalize();
}
