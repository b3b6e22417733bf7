// Usage: uneven MODE [STEPS]. In each step the last rank makes the others wait, in the way that the mode names.
// With SPIN in the environment, work keeps the core busy. Otherwise it sleeps, which needs no quiet machine.
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { WORDS = 4096 };
static double halo[WORDS], other[WORDS];
static int rank, last;
static const char *mode;
#define IS(name) (!strcmp(mode, name))

// The time in milliseconds. It is a macro, so that a rank that spins on it is always found in the same function,
// and on the same line.
static struct timespec latest;
#define now_ms() \
    (clock_gettime(CLOCK_MONOTONIC, &latest), latest.tv_sec * 1e3 + latest.tv_nsec / 1e6)

static void assemble(double ms) {
    if (getenv("SPIN")) for (const double end = now_ms() + ms; now_ms() < end;) {}
    else usleep(ms * 1000);
}

// A wrapper, which no site should name.
static void global_sum(void) { MPI_Allreduce(MPI_IN_PLACE, halo, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }

static void take_halo(int from) {
    MPI_Request request;
    int done = 0;
    if (IS("probe")) while (!done) MPI_Iprobe(MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, &done, MPI_STATUS_IGNORE);
    if (IS("poll") || IS("nap") || IS("wildcard")) {
        MPI_Irecv(halo, WORDS, MPI_DOUBLE, IS("wildcard") ? MPI_ANY_SOURCE : from, 7, MPI_COMM_WORLD, &request);
        if (IS("wildcard")) MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
        else while (MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done) if (IS("nap")) usleep(300);
    } else {
        MPI_Recv(halo, WORDS, MPI_DOUBLE, from, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

static void give_halo(int to) { MPI_Ssend(halo, WORDS, MPI_DOUBLE, to, 7, MPI_COMM_WORLD); }

int main(int argc, char **argv) {
    MPI_Request requests[2];
    MPI_Win window;
    MPI_File file;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &last);
    const int steps = argc > 2 ? atoi(argv[2]) : 40, next = (rank + 1) % last, previous = (rank + last - 1) % last;
    mode = argv[1], last--;
    if (IS("fence")) MPI_Win_allocate(8, 8, MPI_INFO_NULL, MPI_COMM_WORLD, other, &window);
    if (IS("file")) MPI_File_open(MPI_COMM_WORLD, "written", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    if (IS("persistent")) MPI_Recv_init(other, 8, MPI_DOUBLE, next, 1, MPI_COMM_WORLD, requests);
    if (IS("persistent")) MPI_Send_init(halo, 8, MPI_DOUBLE, previous, 1, MPI_COMM_WORLD, requests + 1);
    if (IS("control")) MPI_Pcontrol(0);
    for (int step = 0; step < steps; step++) {
        const int is_early = step < steps / 2, is_even = IS("even") || IS("serial") || IS("idle") || (!is_early && (IS("start") || IS("control")));
        if (IS("control") && step == steps / 2) MPI_Pcontrol(1);
        if (IS("serial") && rank < last) take_halo(rank + 1);
        if (!IS("idle") || rank > 0) assemble(is_even ? 12 : rank == (IS("moving") && is_early ? 0 : last) ? 24 : 4);
        if (IS("even")) MPI_Sendrecv(halo, WORDS, MPI_DOUBLE, next, 0, other, WORDS, MPI_DOUBLE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (IS("receiver") && rank < last) give_halo(rank + 1);
        if (IS("receiver") && rank > 0) take_halo(rank - 1);
        if (IS("chain") || IS("poll") || IS("nap") || IS("wildcard") || IS("probe")) if (rank < last) take_halo(rank + 1);
        if (IS("chain") || IS("poll") || IS("nap") || IS("wildcard") || IS("probe") || IS("serial")) if (rank > 0) give_halo(rank - 1);
        if (IS("root")) MPI_Bcast(halo, WORDS, MPI_DOUBLE, last, MPI_COMM_WORLD);
        if (IS("nonblocking")) MPI_Ibarrier(MPI_COMM_WORLD, requests), MPI_Wait(requests, MPI_STATUS_IGNORE);
        if (IS("persistent")) MPI_Startall(2, requests), MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        if (IS("fence")) MPI_Win_fence(0, window);
        if (IS("file")) MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
        if (!IS("finalize")) global_sum();
    }
    if (IS("fence")) MPI_Win_free(&window);
    if (IS("file")) MPI_File_close(&file);
    return MPI_Finalize();
}
