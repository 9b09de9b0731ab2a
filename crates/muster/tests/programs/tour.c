/* The parts of MPI that need the launcher. The first argument chooses one. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int sum_of_ranks(MPI_Comm comm) {
    int rank, sum;
    MPI_Comm_rank(comm, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    return sum;
}

static void names(int rank) {
    char port[MPI_MAX_PORT_NAME] = "";
    if (rank == 0) MPI_Publish_name("sea", MPI_INFO_NULL, "harbour");
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) MPI_Lookup_name("sea", MPI_INFO_NULL, port), printf("found %s\n", port);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) MPI_Unpublish_name("sea", MPI_INFO_NULL, "harbour");
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (rank == 1 && MPI_Lookup_name("sea", MPI_INFO_NULL, port) != MPI_SUCCESS) puts("gone");
}

static void neighbours(void) {
    MPI_Comm node;
    int size;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &size);
    printf("%d on this node, sum %d\n", size, sum_of_ranks(MPI_COMM_WORLD));
}

/* A ring whose ranks the library may reorder, for which it must know all their nodes. */
static void ring(int rank) {
    MPI_Comm ring;
    int size, one = 1;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int next = (rank + 1) % size;
    MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &rank, &one, &next, &one, MPI_INFO_NULL, 1, &ring);
    printf("ring sum %d\n", sum_of_ranks(ring));
}

/* The parents spawn two children, and all of them merge. */
static void spawn(char *program) {
    MPI_Comm other, all;
    char *arguments[] = {"spawn", NULL}, host[MPI_MAX_PROCESSOR_NAME];
    int length, known, *universe;
    MPI_Comm_get_parent(&other);
    int is_child = other != MPI_COMM_NULL;
    if (!is_child) MPI_Comm_spawn(program, arguments, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(other, is_child, &all);
    MPI_Get_processor_name(host, &length);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &universe, &known);
    int sum = sum_of_ranks(all);
    printf("%s on %s, universe %d, sum %d\n", is_child ? "child" : "parent", host, known ? *universe : 0, sum);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&other);
}

/* Rank 0 accepts rank 1. MPICH's addresses outgrow the standard's limit, and it has to be told so. */
static void meet(int rank) {
    char port[4096];
    MPI_Comm other;
    MPI_Info roomy;
    int theirs;
    MPI_Info_create(&roomy);
    MPI_Info_set(roomy, "port_name_size", "4096");
    if (rank == 0) MPI_Open_port(roomy, port);
    MPI_Info_free(&roomy);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (rank == 0) MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other);
    else MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other);
    MPI_Sendrecv(&rank, 1, MPI_INT, 0, 0, &theirs, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
    printf("%d met %d\n", rank, theirs);
    MPI_Comm_disconnect(&other);
}

#ifdef MPI_SESSION_NULL
static int session(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "tour", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    printf("session sum %d\n", sum_of_ranks(comm));
    MPI_Group_free(&group);
    MPI_Comm_free(&comm);
    return MPI_Session_finalize(&session);
}
#endif

int main(int argc, char **argv) {
    int rank;
    if (!strcmp(argv[1], "idle")) return 0;
#ifdef MPI_SESSION_NULL
    if (!strcmp(argv[1], "session")) return session();
#endif
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(argv[1], "abort")) {
        sum_of_ranks(MPI_COMM_WORLD);
        if (rank == 1) MPI_Abort(MPI_COMM_WORLD, atoi(argv[2]));
    }
    if (!strcmp(argv[1], "names")) names(rank);
    if (!strcmp(argv[1], "neighbours")) neighbours();
    if (!strcmp(argv[1], "ring")) ring(rank);
    if (!strcmp(argv[1], "spawn")) spawn(argv[0]);
    if (!strcmp(argv[1], "meet")) meet(rank);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
