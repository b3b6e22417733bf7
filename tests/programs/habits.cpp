// Legal habits that a watcher could disturb. Each argument names one, and rank 0 says how it went.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string>
#include <thread>
#include <utility>
#include <vector>

static int rank;
static volatile sig_atomic_t signals;

template <int SITE> static void site() {
    int words[30];
    for (int count = 1; count <= 30; count++) MPI_Bcast(words, count, MPI_INT, 0, MPI_COMM_SELF);
}
template <int... SITES> static void sites(std::integer_sequence<int, SITES...>) { (site<SITES>(), ...); }

static void throw_error(MPI_Comm *, int *, ...) { throw 1; }

static int practise(const std::string &habit) {
    int word = 0;
    if (habit == "sites") sites(std::make_integer_sequence<int, 200>());
    if (habit == "throws") {
        MPI_Errhandler handler;
        MPI_Comm_create_errhandler(throw_error, &handler);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
        try { MPI_Reduce(&rank, &word, 1, MPI_INT, MPI_SUM, 99, MPI_COMM_WORLD); } catch (int caught) { word = caught; }
    }
    if (habit == "refused") {
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        if (rank == 0) word = MPI_Bcast(&word, 1, MPI_INT, 99, MPI_COMM_WORLD) != MPI_SUCCESS;
    }
    if (habit == "requests") {
        std::vector<MPI_Request> requests(1000);
        for (MPI_Request &request : requests) MPI_Ibarrier(MPI_COMM_WORLD, &request);
        while (!word) MPI_Testall(requests.size(), requests.data(), &word, MPI_STATUSES_IGNORE);
    }
    if (habit == "threads")
        for (; word < 1100; word++) std::thread([] { MPI_Barrier(MPI_COMM_SELF); }).join();
    if (habit == "forks") {
        if (fork() == 0) _exit(3);
        wait(&word);
    }
    if (habit == "checkpoints") {
        for (int number : {SIGTERM, SIGUSR1, SIGHUP, SIGRTMIN}) signal(number, [](int) { signals = signals + 1; });
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) fclose(fopen("ready", "w"));
        while (!signals) usleep(1000);
        for (int tick = 0; tick < 400; tick++) usleep(1000);
        word = signals;
    }
    if (habit == "aborts") {
        signal(SIGUSR2, [](int) { MPI_Abort(MPI_COMM_WORLD, 9); });
        if (rank == 0) raise(SIGUSR2);
    }
    MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    return word;
}

int main(int argc, char **argv) {
    // A test that fails must not leave it spinning.
    alarm(100);
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int index = 1; index < argc; index++) {
        const int outcome = practise(argv[index]);
        if (rank == 0) printf("%s: %d\n", argv[index], outcome), fflush(stdout);
    }
    MPI_Finalize();
}
