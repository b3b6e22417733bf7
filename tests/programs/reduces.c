// Usage: reduces CALLS [MILLISECONDS]. After a barrier and that much other work, it makes so many all-reduces of 4 KiB.
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static float values[1024];
    MPI_Init(&argc, &argv);
    MPI_Barrier(MPI_COMM_WORLD);
    if (argc > 2) usleep(1000 * atoi(argv[2]));
    for (int call = 0; call < atoi(argv[1]); call++) MPI_Allreduce(MPI_IN_PLACE, values, 1024, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    return MPI_Finalize();
}
