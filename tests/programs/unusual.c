// Two correct calls that some algorithms get wrong. It exits with 1 if either gives a wrong value.
#include <mpi.h>

enum { COUNT = 3 << 14 };
static int values[COUNT];

// Keeps the left operand, so the result must be rank 0's.
static void first(void *left, void *right, int *count, MPI_Datatype *type) {
    for (int index = 0; index < *count; index++) ((int *)right)[index] = ((int *)left)[index];
}

static int count_wrong(void) {
    int wrong = 0;
    for (int index = 0; index < COUNT; index++) wrong += values[index] != index;
    return wrong;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Datatype triple;
    MPI_Op ordered;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Type_contiguous(3, MPI_INT, &triple);
    MPI_Type_commit(&triple);
    MPI_Op_create(first, 0, &ordered);

    for (int index = 0; index < COUNT; index++) values[index] = index + rank;
    MPI_Bcast(values, rank ? COUNT / 3 : COUNT, rank ? triple : MPI_INT, 0, MPI_COMM_WORLD);
    int wrong = count_wrong();
    for (int index = 0; index < COUNT; index++) values[index] = index + rank;
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, ordered, MPI_COMM_WORLD);
    wrong += count_wrong();
    MPI_Finalize();
    return wrong > 0;
}
