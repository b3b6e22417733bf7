// For LD_PRELOAD under `tune`: gives the search a sure answer. SLOW says which calls take a millisecond longer:
//   default     those that no rule or forced algorithm governs
//   forced      the others
//   unforced    those of the default and of the written files, so that a gain in the search does not hold up
// ONCE=corrupt or ONCE=hang strikes the first forced all-reduce that any job in this folder makes on rank 0.
// BREAKS=derived spoils each broadcast of a derived type that a rule governs, as a new release of a library might.
#include <fcntl.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern char **environ;
// collscope's barriers are on the job's own communicator. A forced algorithm has a copy of that.
static MPI_Comm own;

static int is(const char *name, const char *value) { return getenv(name) && !strcmp(getenv(name), value); }

static int has_rules(void) {
    for (char **entry = environ; *entry; entry++)
        if (strstr(*entry, "rules_filename=") || strstr(*entry, "JSON_FILE=") || strstr(*entry, "I_MPI_ADJUST")) return 1;
    return 0;
}

static int after(int code, MPI_Comm comm) {
    const int is_default = comm == own && !has_rules();
    if (is("SLOW", is_default ? "default" : "forced") || (is("SLOW", "unforced") && comm == own)) usleep(getenv("SLOW_MICROS") ? atoi(getenv("SLOW_MICROS")) : 1000);
    return code;
}

int MPI_Barrier(MPI_Comm comm) { return own = own ? own : comm, PMPI_Barrier(comm); }

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    int rank, code = PMPI_Allreduce(in, out, count, type, op, comm);
    PMPI_Comm_rank(comm, &rank);
    if (getenv("ONCE") && own && comm != own && rank == 0 && open("struck", O_CREAT | O_EXCL, 0600) >= 0) {
        while (is("ONCE", "hang")) sleep(1);
        *(float *)out += 1;
    }
    return after(code, comm);
}

int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    int size, code = PMPI_Bcast(buffer, count, type, root, comm);
    PMPI_Type_size(type, &size);
    if (is("BREAKS", "derived") && size > 8 && count > 0 && has_rules()) *(char *)buffer ^= 1;
    return after(code, comm);
}

int MPI_Reduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm) {
    return after(PMPI_Reduce(in, out, count, type, op, root, comm), comm);
}

int MPI_Reduce_scatter_block(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    return after(PMPI_Reduce_scatter_block(in, out, count, type, op, comm), comm);
}

int MPI_Allgather(const void *in, int sent, MPI_Datatype from, void *out, int count, MPI_Datatype to, MPI_Comm comm) {
    return after(PMPI_Allgather(in, sent, from, out, count, to, comm), comm);
}

int MPI_Alltoall(const void *in, int sent, MPI_Datatype from, void *out, int count, MPI_Datatype to, MPI_Comm comm) {
    return after(PMPI_Alltoall(in, sent, from, out, count, to, comm), comm);
}
