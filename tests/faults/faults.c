// Faults for LD_PRELOAD, planted through MPI's profiling interface so that the binary is tested as it ships.
// FAULT names one, and FAULT_RANK the rank that has it. Those in all-reduce strike at FAULT_COUNT elements.
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int number(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

static int planted(const char *fault) {
    int rank;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return getenv("FAULT") && !strcmp(getenv("FAULT"), fault) && number("FAULT_RANK", rank) == rank;
}

// Spins, because a sleep would overshoot.
static void dawdle(double seconds) {
    for (const double until = PMPI_Wtime() + seconds; PMPI_Wtime() < until;) {}
}

static double clock_cost(void) {
    static double least;
    for (int attempt = least ? 20 : 0; attempt < 20; attempt++) {
        const double began = PMPI_Wtime();
        for (int i = 0; i < 99; i++) PMPI_Wtime();
        const double mean = (PMPI_Wtime() - began) / 100;
        if (!least || mean < least) least = mean;
    }
    return least;
}

int MPI_Allreduce(const void *input, void *output, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    // Read once, because this path is also timed.
    static int struck_count = -2, extra_percent;
    if (struck_count == -2) struck_count = number("FAULT_COUNT", getenv("FAULT") ? -1 : 0), extra_percent = planted("slower") ? number("FAULT_PERCENT", 50) : -1;
    if (struck_count >= 0 && count != struck_count) return PMPI_Allreduce(input, output, count, type, op, comm);
    if (extra_percent >= 0) {
        const double reading = clock_cost(), began = PMPI_Wtime();
        const int code = PMPI_Allreduce(input, output, count, type, op, comm);
        // The clock's readings are a tenth of a short call. So they count, and the last one may end early or late.
        double now = PMPI_Wtime();
        const double until = now + (now - began + reading) * extra_percent / 100 - reading / 2;
        while (now < until) now = PMPI_Wtime();
        return code;
    }
    if (planted("kill")) raise(SIGKILL);
    if (planted("crash")) raise(SIGSEGV);
    if (planted("stop")) raise(SIGSTOP);
    while (planted("sleep")) sleep(1);
    if (planted("error")) return MPI_ERR_BUFFER;
    int level;
    if (planted("single-thread-only") && !PMPI_Query_thread(&level) && level != MPI_THREAD_SINGLE) return MPI_ERR_OTHER;
    // Fails the call if another job is in one.
    const int lock = planted("exclusive") ? open(getenv("FAULT_FILE"), O_CREAT | O_RDWR, 0600) : -1;
    if (lock >= 0 && lockf(lock, F_TLOCK, 0)) return MPI_ERR_OTHER;
    const int code = PMPI_Allreduce(input, output, planted("short") ? count - 1 : count, type, op, comm);
    if (lock >= 0) close(lock);
    if (planted("corrupt")) ((float *)output)[count / 2] += 1;
    if (planted("overrun")) ((float *)output)[count] = 1;
    if (planted("scribble")) ((float *)input)[3] = -1;
    if (planted("delay")) dawdle(0.002);
    if (planted("linger")) usleep(number("FAULT_MICROSECONDS", 2000));
    return code;
}

// A non-blocking all-reduce that takes FAULT_MICROSECONDS: from when it is posted with "full-overlap", as if the network
// did all the work, and from when it is waited for with "no-overlap".
static double posted_at;

int MPI_Iallreduce(const void *input, void *output, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm, MPI_Request *request) {
    posted_at = PMPI_Wtime();
    if (!planted("full-overlap") && !planted("no-overlap")) return PMPI_Iallreduce(input, output, count, type, op, comm, request);
    *request = MPI_REQUEST_NULL;
    return PMPI_Allreduce(input, output, count, type, op, comm);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) {
    if (planted("full-overlap")) dawdle(posted_at + number("FAULT_MICROSECONDS", 2000) / 1e6 - PMPI_Wtime());
    if (planted("no-overlap")) dawdle(number("FAULT_MICROSECONDS", 2000) / 1e6);
    return PMPI_Wait(request, status);
}

int MPI_Barrier(MPI_Comm comm) {
    if (planted("no-barrier")) return MPI_SUCCESS;
    const int code = PMPI_Barrier(comm);
    // Sleeps: where ranks share cores, spinning would make this one's neighbour late as well.
    if (planted("late") && rand() % 100 < number("FAULT_PERCENT", 100)) usleep(number("FAULT_MICROSECONDS", 2000));
    return code;
}

int MPI_Reduce(const void *input, void *output, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm) {
    const int code = PMPI_Reduce(input, output, count, type, op, root, comm);
    if (planted("corrupt-reduce")) *(double *)output *= 1.00001;
    return code;
}

int MPI_Recv(void *message, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm, MPI_Status *status) {
    const int code = PMPI_Recv(message, count, type, source, tag, comm, status);
    if (planted("corrupt-message")) ((char *)message)[5] ^= 1;
    return code;
}
