/* Preloaded, it sets the time of day a day ahead once the file $HOME/jump exists. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    long result = syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && clock == CLOCK_REALTIME) {
        char path[4096];
        snprintf(path, sizeof path, "%s/jump", getenv("HOME"));
        if (access(path, F_OK) == 0) time->tv_sec += 86400;
    }
    return (int)result;
}
