/* parent COMMAND: an MPI program that runs the command before and after MPI_Init, and then prints the world's size.
   With ONLY set, only that rank runs it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    int one = 1, size;
    int runs = !getenv("ONLY") || !strcmp(getenv("ONLY"), getenv("MUSTER_RANK"));
    if (runs && system(argv[1])) return 1;
    MPI_Init(&argc, &argv);
    if (runs && system(argv[1])) MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Allreduce(&one, &size, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
    printf("%d\n", size);
    return 0;
}
