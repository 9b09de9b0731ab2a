/* Rank 0 says how many ranks share its node, and how many its core, as the library's topology tells. */
#include <mpi.h>
#include <stdio.h>

int main(int count, char **words) {
    int rank, on_node, on_core = 0;
    MPI_Comm node, core;
    MPI_Info info;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &on_node);
#ifdef OPEN_MPI
    MPI_Comm_split_type(MPI_COMM_WORLD, OMPI_COMM_TYPE_CORE, 0, MPI_INFO_NULL, &core);
#else
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_hw_resource_type", "core");
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &core);
#endif
    if (core != MPI_COMM_NULL) MPI_Comm_size(core, &on_core);
    if (rank == 0) printf("%d %d\n", on_node, on_core);
    return MPI_Finalize();
}
