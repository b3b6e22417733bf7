// Usage: watched_calls SECONDS. Calls take turns through the program's own symbol and straight into the MPI library. Rank 0
// prints, for each kind, what the first way adds and what the second takes, in ns. Then it calls for SECONDS more.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

#include "stopwatch.h"

enum { CALLS = 20000, TURNS = 101 };
#define APART __attribute__((noipa))

static struct Functions {
    __typeof__(MPI_Allreduce) *allreduce;
    __typeof__(MPI_Test) *test;
    __typeof__(MPI_Irecv) *irecv;
    __typeof__(MPI_Send) *send;
    __typeof__(MPI_Wait) *wait;
} mpi;
static double input = 1, output;
static int rank, ranks;
static MPI_Request never;

APART static void direct(void) {
    for (int call = 0; call < CALLS; call++) mpi.allreduce(&input, &output, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

// Three wrappers deep, from four callers at the same depth of the stack.
APART static int inner(void) { return mpi.allreduce(&input, &output, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD) + 1; }
APART static int middle(void) { return inner() + 1; }
APART static int outer(void) { return middle() + 1; }
APART static void wrapped(void) {
    for (int call = 0; call < CALLS; call += 4) outer(), outer(), outer(), outer();
}

APART static void poll(void) {
    for (int call = 0, done; call < CALLS; call++) mpi.test(&never, &done, MPI_STATUS_IGNORE);
}

APART static void messages(void) {
    for (int call = 0; call < CALLS; call += 3) {
        MPI_Request request;
        mpi.irecv(&output, 1, MPI_DOUBLE, (rank + 1) % ranks, 0, MPI_COMM_WORLD, &request);
        mpi.send(&input, 1, MPI_DOUBLE, (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD);
        mpi.wait(&request, MPI_STATUS_IGNORE);
    }
}

static double time_of(void (*calls)(void), struct Functions functions) {
    mpi = functions;
    const double began = now_ns();
    calls();
    return (now_ns() - began) / CALLS;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    Dl_info library;
    dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_rank"), &library);
    void *real = dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    const struct Functions own = {MPI_Allreduce, MPI_Test, MPI_Irecv, MPI_Send, MPI_Wait};
    const struct Functions bare = {dlsym(real, "PMPI_Allreduce"), dlsym(real, "PMPI_Test"), dlsym(real, "PMPI_Irecv"),
                                   dlsym(real, "PMPI_Send"), dlsym(real, "PMPI_Wait")};
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Irecv(NULL, 0, MPI_INT, rank, 1, MPI_COMM_WORLD, &never);
    void (*const kinds[])(void) = {direct, wrapped, poll, messages};
    for (int kind = 0; kind < 4; kind++) {
        double added[TURNS], alone[TURNS];
        for (int turn = 0; turn < TURNS; turn++) {
            alone[turn] = time_of(kinds[kind], bare);
            added[turn] = time_of(kinds[kind], own) - alone[turn];
        }
        if (rank == 0) printf("%.1f %.1f\n", median(added, TURNS), median(alone, TURNS));
    }
    for (double left = atof(argv[1]) * 1e9; left > 0;) {
        left -= (time_of(direct, own) + time_of(messages, own)) * CALLS;
        MPI_Bcast(&left, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    }
    MPI_Cancel(&never);
    MPI_Wait(&never, MPI_STATUS_IGNORE);
    MPI_Finalize();
}
