/* spawn_loop COUNT PROGRAM: the least that any launcher must do. */
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>

int main(int argc, char **argv, char **env) {
    pid_t pid;
    for (int left = argc > 2 ? atoi(argv[1]) : 0; left > 0; left--)
        if (posix_spawn(&pid, argv[2], NULL, NULL, argv + 2, env)) return 1;
    while (wait(NULL) > 0) {}
    return 0;
}
