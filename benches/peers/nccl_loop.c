// NCCL's all-reduce as a bare loop on one host: a barrier, one call, poll the stream.
// Usage: nccl_loop LARGEST_BYTES. Prints "bytes median_ns" of the slowest rank's times.
#include <mpi.h>
#include <nccl.h>
#include <sched.h>

#include "gpu.h"

enum { MOST_CALLS = 200 };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const size_t largest = atoll(argv[1]);
    const CUstream stream = open_gpu(rank);
    ncclUniqueId id;
    ncclComm_t comm;
    if (rank == 0) MUST(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    MUST(ncclCommInitRank(&comm, ranks, id, rank));
    void *pinned, *input = (void *)ones(largest, stream, &pinned), *output = (void *)ones(largest, stream, &pinned);

    for (size_t bytes = 8; bytes <= largest; bytes *= 2) {
        const int calls = bytes <= 1 << 20 ? MOST_CALLS : 30;
        double own[MOST_CALLS], slowest[MOST_CALLS];
        for (int call = -calls / 5; call < calls; call++) {
            MPI_Barrier(MPI_COMM_WORLD);
            const double began = now_ns();
            MUST(ncclAllReduce(input, output, bytes / sizeof(float), ncclFloat, ncclSum, comm, stream));
            CUresult state;
            while ((state = cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY) sched_yield();
            if (call >= 0) own[call] = now_ns() - began;
            MUST(state);
        }
        MPI_Reduce(own, slowest, calls, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
        if (rank == 0) printf("%zu %.0f\n", bytes, median(slowest, calls));
    }
    ncclCommDestroy(comm);
    MPI_Finalize();
}
