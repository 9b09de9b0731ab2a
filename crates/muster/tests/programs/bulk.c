/* Passes a message round that is large enough for the library to copy it straight from the neighbour's memory. */
#include <mpi.h>
#include <stdio.h>

enum { COUNT = 1 << 20 };
static int sent[COUNT], received[COUNT];

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    sent[COUNT - 1] = rank;
    MPI_Sendrecv(sent, COUNT, MPI_INT, (rank + 1) % size, 0, received, COUNT, MPI_INT, (rank + size - 1) % size, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    printf("rank %d heard from %d\n", rank, received[COUNT - 1]);
    return MPI_Finalize();
}
