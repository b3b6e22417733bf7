// Gloo's AllgatherRing over TCP on loopback, timed as collscope times: a barrier, one call, the slowest rank.
// MPI only starts the ranks and gathers the times. Usage: gloo_all_gather EMPTY_FOLDER. Prints "bytes median_ns".
#include <gloo/allgather_ring.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>
#include <mpi.h>

#include <cstdio>
#include <vector>

#include "stopwatch.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
    gloo::rendezvous::FileStore store(argv[1]);
    auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
    context->connectFullMesh(store, device);

    for (size_t bytes = 8; bytes <= 64 << 20; bytes *= 2) {
        const int count = bytes / sizeof(float) / ranks, calls = bytes <= 1 << 20 ? 100 : 10;
        std::vector<float> input(count, 1), output(size_t(count) * ranks);
        gloo::AllgatherRing<float> ring(context, {input.data()}, output.data(), count);
        std::vector<double> own(calls), slowest(calls);
        for (int call = -calls / 5; call < calls; call++) {
            MPI_Barrier(MPI_COMM_WORLD);
            const double began = now_ns();
            ring.run();
            if (call >= 0) own[call] = now_ns() - began;
        }
        MPI_Allreduce(own.data(), slowest.data(), calls, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        if (rank == 0) printf("%zu %.0f\n", bytes, median(slowest.data(), calls));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
