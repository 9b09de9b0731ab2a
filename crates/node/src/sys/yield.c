/*
 * Preloaded into ranks that outnumber their CPUs. MPICH and its kin wait by polling UCX or libfabric without a pause,
 * so each message costs a time slice. This passes every poll on unchanged, and gives up the CPU after a few empty ones.
 *
 * It is linked against no library, so that one build loads under any C library. Threads may lose each other's counts,
 * which only moves a yield.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

/* Before glibc 2.34 only some programs have these, but all that use UCX or libfabric do. */
#pragma weak dladdr
#pragma weak dlclose
#pragma weak dlerror
#pragma weak dlopen
#pragma weak dlsym

#define EXPORTED __attribute__((visibility("default")))
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define FILE_NAME "muster-yield-ahead-of-libasan.so"

enum { POLLS_PER_YIELD = 8 };

static void count_poll(int was_empty) {
    static unsigned empty_polls;
    unsigned count = was_empty ? LOAD(empty_polls) + 1 : 0;
    STORE(empty_polls, count % POLLS_PER_YIELD);
    if (count == POLLS_PER_YIELD) sched_yield();
}

/* Finding the real functions */

/* The symbol as the loaded file and the libraries that it links define it. The file then stays loaded. */
static void *symbol_of(const char *file, const char *name) {
    void *handle = file && *file ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *symbol = handle ? dlsym(handle, name) : NULL;
    Dl_info own, found;
    if (symbol && dladdr(symbol_of, &own) && dladdr(symbol, &found) && own.dli_fbase != found.dli_fbase) return symbol;
    if (handle) dlclose(handle);
    return NULL;
}

static const char *file_of(const void *address) {
    Dl_info place;
    return dladdr(address, &place) ? place.dli_fname : NULL;
}

struct nth_file {
    size_t left;
    const char *name;
};

static int take_nth_file(struct dl_phdr_info *file, size_t size, void *data) {
    struct nth_file *wanted = data;
    (void)size;
    wanted->name = file->dlpi_name;
    return wanted->left-- == 0;
}

/*
 * What `caller` would have reached without this object. Python loads its modules privately, so that RTLD_NEXT does not
 * see their libraries, and two of them may each bring a copy. After a tail call, `caller` tells nothing.
 */
static void *real(const char *name, const void *caller) {
    void *symbol = dlsym(RTLD_NEXT, name);
    if (!symbol) symbol = symbol_of(file_of(caller), name);
    for (size_t index = 0; !symbol; index++) {
        struct nth_file file = {index, NULL};
        if (!dl_iterate_phdr(take_nth_file, &file)) break;
        symbol = symbol_of(file.name, name);
    }
    dlerror();
    return symbol;
}

/* UCX */

typedef unsigned progress_function(void *worker);

struct call_site {
    const void *caller;
    progress_function *progress;
    struct call_site *next;
};

/* Entries never change, and one that a race loses is made again. */
static progress_function *progress_for(const void *caller) {
    static struct call_site *sites[256];
    struct call_site **first = &sites[(size_t)caller / 4 % COUNT(sites)], *site;
    for (site = LOAD(*first); site; site = site->next)
        if (site->caller == caller) return site->progress;
    progress_function *progress = real("ucp_worker_progress", caller);
    if (progress && (site = malloc(sizeof *site))) {
        *site = (struct call_site){caller, progress, LOAD(*first)};
        STORE(*first, site);
    }
    return progress;
}

EXPORTED unsigned ucp_worker_progress(void *worker) {
    progress_function *progress = progress_for(__builtin_return_address(0));
    unsigned events = progress ? progress(worker) : 0;
    count_poll(events == 0);
    return events;
}

/*
 * libfabric's calls are inline jumps through a table in each object, so the way to a poll leads from the fabric over
 * its domains to their completion queues. The layouts are those of libfabric's binary interface since version 1.0.
 */

enum { OPEN_DOMAIN = 1, OPEN_QUEUE = 2, READ_QUEUE = 1, FI_ENOSYS = 38 };

struct fabric_object {
    size_t kind;
    void *context, *common_calls;
    /* The first entry is the table's size in bytes. */
    void **calls;
};

/* A copy of a provider's table, in which one call is replaced. */
struct table {
    struct table *next;
    void **original;
    void *calls[];
};

/* A provider has few tables, so they are shared and never freed. */
static void replace_call(struct fabric_object *object, size_t slot, void *replacement) {
    static struct table *tables;
    size_t size = (size_t)object->calls[0];
    struct table *table = LOAD(tables);
    while (table && table->original != object->calls) table = table->next;
    if (!table) {
        if (size <= slot * sizeof(void *) || !(table = malloc(sizeof *table + size))) return;
        memcpy(table->calls, object->calls, size);
        table->original = object->calls;
        table->calls[slot] = replacement;
        table->next = LOAD(tables);
        STORE(tables, table);
    }
    object->calls = table->calls;
}

static void *original_call(struct fabric_object *object, size_t slot) {
    return ((struct table *)object->calls - 1)->original[slot];
}

typedef ssize_t read_function(struct fabric_object *queue, void *entries, size_t count);
typedef int open_function(struct fabric_object *parent, void *attributes, struct fabric_object **opened, void *context);

static ssize_t read_queue(struct fabric_object *queue, void *entries, size_t count) {
    ssize_t result = ((read_function *)original_call(queue, READ_QUEUE))(queue, entries, count);
    /* A probe that finds nothing completes with an error. */
    count_poll(result <= 0);
    return result;
}

static int open_queue(struct fabric_object *domain, void *attributes, struct fabric_object **queue, void *context) {
    int error = ((open_function *)original_call(domain, OPEN_QUEUE))(domain, attributes, queue, context);
    if (!error) replace_call(*queue, READ_QUEUE, read_queue);
    return error;
}

static int open_domain(struct fabric_object *fabric, void *info, struct fabric_object **domain, void *context) {
    int error = ((open_function *)original_call(fabric, OPEN_DOMAIN))(fabric, info, domain, context);
    if (!error) replace_call(*domain, OPEN_QUEUE, open_queue);
    return error;
}

EXPORTED int fi_fabric(void *attributes, struct fabric_object **fabric, void *context) {
    const void *caller = __builtin_return_address(0);
    int (*open)(void *, struct fabric_object **, void *) = real("fi_fabric", caller);
    int error = open ? open(attributes, fabric, context) : -FI_ENOSYS;
    /* Providers that lie on top of others call this too, and so do libraries that yield by themselves. */
    int is_mpich = symbol_of(file_of(caller), "MPIR_Dup_fn") && !symbol_of(file_of(caller), "I_MPI_PW_Sched_yield");
    dlerror();
    if (!error && is_mpich) replace_call(*fabric, OPEN_DOMAIN, open_domain);
    return error;
}

/* Containers and batch jobs */

/*
 * A container or a batch job may lack this file, and its loader would complain at every start. So a command that leads
 * to one takes it off the list. The text is changed in place, since Go does not ask the C library for variables.
 */
__attribute__((constructor)) static void stay_behind(void) {
    static const char *const commands[] = {
        "apptainer", "bwrap", "ch-run", "chroot", "docker", "enroot", "firejail", "flatpak", "nsenter",
        "podman", "podman-hpc", "proot", "sarus", "shifter", "singularity", "udocker", "unshare",
        "bsub", "qsub", "salloc", "sbatch", "srun",
    };
    for (size_t index = 0; index < COUNT(commands); index++) {
        if (strcmp(program_invocation_short_name, commands[index]) != 0) continue;
        char *list = getenv("LD_PRELOAD"), *name = list ? strstr(list, "/" FILE_NAME) : NULL;
        if (!name) return;
        char *start = name, *rest = name + strlen("/" FILE_NAME);
        while (start > list && *start != ':' && *start != ' ') start--;
        size_t length = strlen(rest);
        memmove(start, rest, length);
        memset(start + length, 0, rest - start);
    }
}
