/* The last rank waits for a byte that never comes, and the others wait for that rank. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, ends[2];
    char byte;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    puts("up"), fflush(stdout);
    if (rank == size - 1 && (pipe(ends) || read(ends[0], &byte, 1))) return 1;
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
