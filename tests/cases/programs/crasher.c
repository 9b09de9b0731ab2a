/* crasher [thread]: the last rank writes through a null pointer, on its main thread or on another. */
#include <mpi.h>
#include <pthread.h>

static void *update_cell(void *cell) { return *(void *volatile *)cell = cell; }

int main(int argc, char **argv) {
    int rank, size;
    pthread_t thread;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == size - 1 && argc > 1) pthread_create(&thread, 0, update_cell, 0), pthread_join(thread, 0);
    if (rank == size - 1) update_cell(0);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
