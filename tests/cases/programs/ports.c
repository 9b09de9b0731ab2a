/* ports accept|connect: two launches meet through the file `port`. Each side's rank 0 prints the size of both together. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    int accepts = !strcmp(argv[1], "accept"), rank, sum;
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm other, both;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        FILE *file = fopen("port", accepts ? "w" : "r");
        if (accepts) MPI_Open_port(MPI_INFO_NULL, port), fputs(port, file);
        else fgets(port, sizeof port, file);
        fclose(file);
    }
    (accepts ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    MPI_Intercomm_merge(other, accepts, &both);
    MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, both);
    if (rank == 0) printf("%d\n", sum);
    MPI_Comm_free(&both);
    MPI_Comm_disconnect(&other);
    return MPI_Finalize();
}
