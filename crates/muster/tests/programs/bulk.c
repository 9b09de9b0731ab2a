/* Passes a message round that is large enough for the library to copy it straight from the neighbour's memory.
 * With an argument, rank 1 goes on polling for a while, so that rank 0 is far into MPI_Finalize when it follows. */
#include <mpi.h>
#include <stdio.h>

enum { COUNT = 1 << 20 };
static int sent[COUNT], received[COUNT];

int main(int argc, char **argv) {
    int rank, size, found;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    sent[COUNT - 1] = rank;
    MPI_Sendrecv(sent, COUNT, MPI_INT, (rank + 1) % size, 0, received, COUNT, MPI_INT, (rank + size - 1) % size, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    printf("rank %d heard from %d\n", rank, received[COUNT - 1]);
    for (double until = MPI_Wtime() + 0.3; argc > 1 && rank == 1 && MPI_Wtime() < until;)
        MPI_Iprobe(0, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
