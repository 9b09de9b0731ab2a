/* Prints the process sets of a session, and the kinds of memory that it supports. */
#include <mpi.h>
#include <stdio.h>

int main(void) {
    int count, is_set;
    char text[MPI_MAX_PSET_NAME_LEN];
    MPI_Session session;
    MPI_Info info;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &count);
    for (int i = 0; i < count; i++) MPI_Session_get_nth_pset(session, MPI_INFO_NULL, i, &(int){sizeof text}, text), puts(text);
    MPI_Session_get_info(session, &info);
    MPI_Info_get_string(info, "mpi_memory_alloc_kinds", &(int){sizeof text}, text, &is_set);
    if (is_set) puts(text);
    MPI_Info_free(&info);
    return MPI_Session_finalize(&session);
}
