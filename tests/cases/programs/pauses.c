/* Counts the calls by which a process gives up its CPU. It is built into waits.c, or preloaded. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>

int yields;

int sched_yield(void) {
    yields++;
    return syscall(SYS_sched_yield);
}
