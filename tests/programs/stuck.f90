! Stuck like stuck.c.
program stuck
    use mpi
    implicit none
    integer :: rank, ranks, error, word = 0
    integer, save :: halo(2**20)
    character(16) :: mode
    call get_command_argument(1, mode)
    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    call MPI_Barrier(MPI_COMM_WORLD, error)
    if (mode == 'cycle') call MPI_Send(halo(1), 2**20, MPI_INTEGER, mod(rank + 1, ranks), 3, MPI_COMM_WORLD, error)
    if (rank == ranks - 1) then
        if (mode == 'branch') call MPI_Recv(word, 1, MPI_INTEGER, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
        if (mode == 'loader') call sleep(60)
        if (mode == 'stopped') call kill(getpid(), 19)
    end if
    call MPI_Allreduce(rank, word, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    call MPI_Finalize(error)
end program
