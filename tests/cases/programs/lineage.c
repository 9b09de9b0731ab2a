/* Each world prints its size and its universe's, and spawns one that is a rank larger, up to three. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, size, is_set, *universe;
    MPI_Comm parent, children;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &universe, &is_set);
    if (rank == 0) printf("%d %d\n", size, is_set ? *universe : 0);
    if (size < 3) {
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, size + 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
        MPI_Barrier(children);
        MPI_Comm_disconnect(&children);
    }
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) MPI_Barrier(parent), MPI_Comm_disconnect(&parent);
    return MPI_Finalize();
}
