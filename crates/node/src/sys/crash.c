/*
 * Preloaded into the ranks of a job with --stacks. When one crashes, it has eu-stack or gdb write its backtrace to a file,
 * and then dies of the same signal. It leaves alone a signal that is handled or ignored already.
 *
 * MUSTER_CRASH_COMMAND holds the tool's words up to the thread's id, with tabs between them, and MUSTER_CRASH_FILE names
 * the file. Like yield.c, it is linked against no library.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LONGEST = 4096, MOST_WORDS = 16, TOOL_SECONDS = 30 };

static char file[LONGEST], command[LONGEST], thread_id[12];
/* The last word is the thread's id. */
static char *words[MOST_WORDS + 2];
/* A stack that has overflowed has no room for a handler. */
static char spare_stack[1 << 16];

static void name_thread(void) {
    char reversed[sizeof thread_id];
    int length = 0;
    for (long id = syscall(SYS_gettid); id; id /= 10) reversed[length++] = '0' + id % 10;
    for (int i = 0; i < length; i++) thread_id[i] = reversed[length - 1 - i];
}

/* A program that has registered its memory with a network card may not survive a plain fork. */
static pid_t start_tool(void) {
    pid_t tool = vfork();
    if (tool != 0) return tool;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    alarm(TOOL_SECONDS);
    int output = open(file, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (output >= 0 && dup2(output, 1) >= 0 && dup2(output, 2) >= 0) execve(words[0], words, (char *[]){NULL});
    _exit(127);
}

/* muster cuts the backtrace at this name. */
__attribute__((visibility("default"))) void muster_on_crash(int number) {
    static char is_taken;
    while (__atomic_test_and_set(&is_taken, __ATOMIC_ACQUIRE)) pause();
    name_thread();
    /* Under Yama, this admits the process's own children. */
    prctl(PR_SET_PTRACER, getpid(), 0, 0, 0);
    pid_t tool = start_tool();
    while (tool > 0 && waitpid(tool, NULL, 0) < 0 && errno == EINTR) continue;
    signal(number, SIG_DFL);
    raise(number);
}

static int copy_variable(char *place, const char *name) {
    const char *value = getenv(name);
    return value && strlen(value) < LONGEST && strcpy(place, value);
}

__attribute__((constructor)) static void watch_for_crashes(void) {
    static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    if (!copy_variable(file, "MUSTER_CRASH_FILE") || !copy_variable(command, "MUSTER_CRASH_COMMAND")) return;
    int count = 0;
    for (char *rest = command; rest && count < MOST_WORDS;) words[count++] = strsep(&rest, "\t");
    words[count] = thread_id;

    stack_t stack;
    if (sigaltstack(NULL, &stack) == 0 && stack.ss_flags & SS_DISABLE)
        sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    struct sigaction action = {.sa_handler = muster_on_crash, .sa_flags = SA_ONSTACK}, earlier;
    /* No handler of the program's may run on in a process that has crashed. */
    sigfillset(&action.sa_mask);
    for (unsigned i = 0; i < sizeof signals / sizeof *signals; i++)
        if (sigaction(signals[i], NULL, &earlier) == 0 && earlier.sa_handler == SIG_DFL) sigaction(signals[i], &action, NULL);
}
