// A job that is stuck, or only looks so, in the way that the argument names. A stuck one ends itself after 60 s.
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IS(name) !strcmp(argv[1], name)
static int rank, ranks, word, halo[1 << 20];

static void compute(double seconds) {
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;) {}
}

static void *listen_for_the_end(void *unused) {
    MPI_Recv(&word, 1, MPI_INT, rank, 9, WORLD, MPI_STATUS_IGNORE);
    return unused;
}

static void load_batch(void) {
    int ends[2];
    if (!pipe(ends)) word = read(ends[0], &word, 1);
}

static void poll_for(int peer, int microseconds) {
    MPI_Request request;
    MPI_Irecv(&word, 1, MPI_INT, peer, 5, WORLD, &request);
    for (int done = 0; !done; microseconds && usleep(microseconds)) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

// Each rank's first receive is served, and the second of rank 0 never is.
static void exchange(void) {
    MPI_Request requests[3] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Irecv(halo, 1, MPI_INT, (rank + 1) % ranks, 1, WORLD, requests);
    MPI_Isend(&word, 1, MPI_INT, (rank + ranks - 1) % ranks, 1, WORLD, requests + 1);
    MPI_Irecv(halo + 1, 1, MPI_INT, rank ? 0 : ranks - 1, 2, WORLD, requests + 2);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
}

int main(int argc, char **argv) {
    pthread_t listener;
    MPI_File file;
    alarm(argc > 2 ? atoi(argv[2]) : 60);
    MPI_Init_thread(&argc, &argv, IS("listener") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &word);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    int is_odd = rank == ranks - 1;
    if (IS("file")) MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_Barrier(WORLD);
    if (IS("branch") && is_odd) MPI_Recv(&word, 1, MPI_INT, 0, 7, WORLD, MPI_STATUS_IGNORE);
    if (IS("loader") && is_odd) load_batch();
    if (IS("stopped") && is_odd) raise(SIGSTOP);
    if (IS("cycle")) MPI_Send(halo, 1 << 20, MPI_INT, (rank + 1) % ranks, 3, WORLD);
    if (IS("poll") || IS("nap")) poll_for((rank + 1) % ranks, IS("nap") * 600000);
    if (IS("exchange")) exchange();
    if (IS("file") && !is_odd) MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    if (IS("file")) MPI_Recv(&word, 1, MPI_INT, 0, 7, WORLD, MPI_STATUS_IGNORE);
    // The rest end by themselves.
    if (IS("computes") && is_odd) compute(argc > 2 ? 60 : 3);
    if (IS("child") && is_odd) word = system("timeout 3 sh -c 'while :; do :; done'");
    if (IS("pipe") && is_odd) word = fgetc(popen("sleep 3; echo", "r"));
    if (IS("listener")) {
        pthread_create(&listener, NULL, listen_for_the_end, NULL);
        is_odd ? compute(3) : (void)sleep(3);
        MPI_Send(&rank, 1, MPI_INT, rank, 9, WORLD);
        pthread_join(listener, NULL);
    }
    MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, WORLD);
    return MPI_Finalize();
}
