/*
 * waits [COUNT]: rank 0 polls for a message that has not been sent, and says whether it `yields` or `spins`
 * meanwhile. With COUNT, a world of that size is spawned to do so. Build it with -rdynamic.
 */
#include "pauses.c"
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words) {
    int rank, size, sum, has_come;
    MPI_Comm other;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_parent(&other);
    if (count > 1) {
        MPI_Comm_spawn(words[0], MPI_ARGV_NULL, atoi(words[1]), MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    } else if (rank == 0) {
        yields = 0;
        for (int poll = 0; poll < 200; poll++) MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &has_come, MPI_STATUS_IGNORE);
        puts(yields > 5 ? "yields" : "spins");
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (other != MPI_COMM_NULL) MPI_Comm_disconnect(&other);
    MPI_Finalize();
    return sum != size * (size - 1) / 2;
}
