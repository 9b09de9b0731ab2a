/*
 * solver [replace]: sums the numbers below 20,000 in twenty steps, shared among the ranks. Rank 0 prints the sum, the
 * number of ranks and the step that it began with.
 *
 * It goes on from the file `checkpoint`. After step 5 it makes the file `halfway`, and waits until there is `go-on`.
 * With ULFM, it does without the ranks that it loses. With `replace`, the last rank dies at step 5, and is spawned anew.
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION >= 5
#include <mpi-ext.h>
#define HAS_ULFM
#endif

static MPI_Comm team;
static long state[2];
#define STEP state[0]
#define SUM state[1]

static void join(MPI_Comm other, int is_new) {
    MPI_Intercomm_merge(other, is_new, &team);
    MPI_Comm_set_errhandler(team, MPI_ERRORS_RETURN);
    MPI_Bcast(state, 2, MPI_LONG, 0, team);
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    FILE *file = fopen("checkpoint", "r");
    if (file && fscanf(file, "%ld %ld", &STEP, &SUM) != 2) return 1;
    long first = STEP;
    team = MPI_COMM_WORLD;
    if (other != MPI_COMM_NULL) join(other, 1);
    while (STEP < 20) {
        long part = 0, whole;
        MPI_Comm_rank(team, &rank);
        MPI_Comm_size(team, &size);
        if (STEP == 5 && argc > 1 && team == MPI_COMM_WORLD && rank == size - 1) raise(SIGKILL);
        if (STEP == 5 && rank == 0) fclose(fopen("halfway", "w"));
        while (STEP == 5 && access("go-on", F_OK)) usleep(20000);
        for (long number = STEP * 1000 + rank; number < (STEP + 1) * 1000; number += size) part += number;
#ifdef HAS_ULFM
        MPI_Comm_set_errhandler(team, MPI_ERRORS_RETURN);
        int is_good = MPI_Allreduce(&part, &whole, 1, MPI_LONG, MPI_SUM, team) == MPI_SUCCESS;
        if (!is_good) MPIX_Comm_revoke(team);
        if (MPIX_Comm_agree(team, &is_good) != MPI_SUCCESS || !is_good) {
            MPIX_Comm_shrink(team, &team);
            if (argc == 1) continue;
            MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, team, &other, MPI_ERRCODES_IGNORE);
            join(other, 0);
            continue;
        }
#else
        MPI_Allreduce(&part, &whole, 1, MPI_LONG, MPI_SUM, team);
#endif
        STEP++, SUM += whole;
        if (rank == 0 && (file = fopen("checkpoint", "w"))) fprintf(file, "%ld %ld\n", STEP, SUM), fclose(file);
    }
    if (rank == 0) printf("%ld %d %ld\n", SUM, size, first);
    return MPI_Finalize();
}
