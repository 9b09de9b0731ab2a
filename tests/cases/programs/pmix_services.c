/* pmix_services WHAT..., on two ranks: rank 0 prints each WHAT that has behaved as the PMIx standard says. */
#include <pmix.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static pmix_proc_t me, all, other;
static volatile int heard, affected = -1;

static void on_event(size_t id, pmix_status_t code, const pmix_proc_t *source, pmix_info_t info[], size_t count,
                     pmix_info_t results[], size_t results_count, pmix_event_notification_cbfunc_fn_t done, void *data) {
    for (size_t i = 0; i < count; i++)
        if (PMIX_CHECK_KEY(&info[i], PMIX_EVENT_AFFECTED_PROC)) affected = info[i].value.data.proc->rank;
    heard = code;
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, data);
}

static void listen_for(pmix_status_t code) { PMIx_Register_event_handler(&code, 1, NULL, 0, on_event, NULL, NULL); }

static bool hears(pmix_status_t code) {
    for (int i = 0; i < 500 && heard != code; i++) usleep(20000);
    return heard == code;
}

static pmix_info_t *directive(const char *key, const void *value, pmix_data_type_t type) {
    pmix_info_t *info = calloc(1, sizeof *info);
    PMIx_Info_load(info, key, value, type);
    return info;
}

static pmix_status_t fence(void) { return PMIx_Fence(&all, 1, NULL, 0); }

static void commit(const char *key, int number) {
    PMIx_Put(PMIX_GLOBAL, key, &(pmix_value_t){.type = PMIX_INT, .data.integer = number});
    PMIx_Commit();
}

/* The other rank's number, or a status. */
static int get(const char *key, pmix_info_t *info) {
    pmix_value_t *value;
    pmix_status_t status = PMIx_Get(&other, key, info, info != NULL, &value);
    return status ? status : value->data.integer;
}

static pmix_value_t *query(char *key, pmix_info_t *qualifier) {
    pmix_query_t query = {.keys = (char *[]){key, NULL}, .qualifiers = qualifier, .nqual = qualifier != NULL};
    pmix_info_t *results;
    size_t count;
    return PMIx_Query_info(&query, 1, &results, &count) ? NULL : &results[0].value;
}

static bool later_commit(void) {
    commit("first", 1);
    fence();
    if (me.rank) return usleep(300000), commit("second", 2), true;
    return get("first", NULL) == 1 && get("second", NULL) == 2;
}

static bool get_timeout(void) {
    return me.rank || get("absent", directive(PMIX_TIMEOUT, &(int){1}, PMIX_INT)) == PMIX_ERR_TIMEOUT;
}

static bool refresh(void) {
    commit("changing", 1);
    fence();
    int before = get("changing", NULL);
    fence();
    commit("changing", 2);
    fence();
    return before == 1 && get("changing", directive(PMIX_GET_REFRESH_CACHE, NULL, PMIX_BOOL)) == 2;
}

/* Rank 1 stays away until rank 0 has given up. The next fence must then hold both. */
static bool fence_timeout(void) {
    if (me.rank) return listen_for(-9002), hears(-9002);
    pmix_status_t status = PMIx_Fence(&all, 1, directive(PMIX_TIMEOUT, &(int){1}, PMIX_INT), 1);
    PMIx_Notify_event(-9002, &me, PMIX_RANGE_NAMESPACE, NULL, 0, NULL, NULL);
    return status == PMIX_ERR_TIMEOUT;
}

static bool early_event(void) {
    if (me.rank) PMIx_Notify_event(-9003, &me, PMIX_RANGE_CUSTOM, directive(PMIX_EVENT_CUSTOM_RANGE, &other, PMIX_PROC), 1, NULL, NULL);
    fence();
    return me.rank || (listen_for(-9003), hears(-9003));
}

static bool missed_heartbeat(void) {
    pmix_info_t *results, *beat = directive(PMIX_MONITOR_HEARTBEAT, NULL, PMIX_POINTER);
    size_t count;
    listen_for(-9004);
    if (me.rank) PMIx_Process_monitor(beat, -9004, directive(PMIX_MONITOR_HEARTBEAT_TIME, &(int){1}, PMIX_UINT32), 1, &results, &count);
    return hears(-9004) && affected == 1;
}

static bool table(void) {
    commit("pid", getpid());
    fence();
    pmix_value_t *table = query(PMIX_QUERY_PROC_TABLE, directive(PMIX_NSPACE, me.nspace, PMIX_STRING));
    return table && ((pmix_proc_info_t *)table->data.darray->array)[other.rank].pid == get("pid", NULL);
}

/* For a launch with as many slots as ranks. */
static bool universe(void) {
    pmix_value_t *size;
    return !PMIx_Get(&all, PMIX_UNIV_SIZE, NULL, 0, &size) && size->data.uint32 == 2;
}

/* For a launch whose two programs are the sets `sea` and `air`. */
static bool sets(void) {
    pmix_value_t *names = query(PMIX_QUERY_PSET_NAMES, NULL), *leader, *rank;
    pmix_value_t *members = query(PMIX_QUERY_PSET_MEMBERSHIP, directive(PMIX_PSET_NAME, "air", PMIX_STRING));
    if (PMIx_Get(&other, PMIX_APPLDR, NULL, 0, &leader) || PMIx_Get(&other, PMIX_APP_RANK, NULL, 0, &rank)) return false;
    return names && !strcmp(names->data.string, "air,sea") && members && members->data.darray->size == 1 &&
           ((pmix_proc_t *)members->data.darray->array)->rank == 1 && leader->data.rank == other.rank && rank->data.rank == 0;
}

/* muster knows neither the request nor the type of its value. */
static bool unserved(void) {
    pmix_info_t *results, *odd = directive("odd", &(pmix_endpoint_t){.uuid = "u", .osname = "o"}, PMIX_ENDPOINT);
    size_t count;
    return PMIx_Allocation_request(PMIX_ALLOC_NEW, NULL, 0, &results, &count) == PMIX_ERR_NOT_SUPPORTED &&
           PMIx_Job_control(&all, 1, odd, 1, &results, &count) == PMIX_ERR_NOT_SUPPORTED;
}

static pmix_info_t *listing(const char *key, pmix_data_type_t type, void *item) {
    return directive(key, &(pmix_data_array_t){.type = type, .size = 1, .array = item}, PMIX_DATA_ARRAY);
}

/* The group's context, or 0. `members` must be the size of the group. */
static size_t construct(const char *name, pmix_proc_t *makers, pmix_info_t *info, size_t members) {
    pmix_info_t *results;
    size_t count, context = 0, size = 0;
    if (PMIx_Group_construct(name, makers, 1, info, info != NULL, &results, &count)) return 0;
    for (size_t i = 0; i < count; i++) {
        if (PMIX_CHECK_KEY(&results[i], PMIX_GROUP_CONTEXT_ID)) context = results[i].value.data.size;
        if (PMIX_CHECK_KEY(&results[i], PMIX_GROUP_MEMBERSHIP)) size = results[i].value.data.darray->size;
    }
    return size == members ? context : 0;
}

/* What a rank gives a group is there whether it has committed before or not, and after its next commit. */
static bool group_values(void) {
    pmix_info_t *own = directive("pmix.grp.lclid", &(int){70 + me.rank}, PMIX_INT);
    size_t context = construct("sharing", &all, listing("pmix.grp.info", PMIX_INFO, own), 2);
    pmix_info_t *qualifier = directive(PMIX_GROUP_CONTEXT_ID, &context, PMIX_SIZE);
    qualifier->flags |= 8; /* PMIX_INFO_QUALIFIER, which old headers lack */
    int first = me.rank ? 0 : get("pmix.grp.lclid", qualifier);
    fence();
    commit("after", 1);
    fence();
    if (me.rank && get("pmix.grp.lclid", qualifier) != 70) exit(1);
    return first == 71;
}

/* Rank 0 alone makes a group that has rank 1 too. Then rank 1 adds a stranger to a group that both make. */
static bool added_members(void) {
    pmix_proc_t stranger = {"elsewhere", 5};
    if (me.rank && (listen_for(PMIX_GROUP_INVITED), !hears(PMIX_GROUP_INVITED))) exit(1);
    bool is_right = me.rank || construct("one", &me, listing("pmix.grp.add", PMIX_PROC, &other), 2);
    is_right &= construct("two", &all, me.rank ? listing("pmix.grp.add", PMIX_PROC, &stranger) : NULL, 3) != 0;
    return is_right & !PMIx_Group_destruct("two", NULL, 0) & (me.rank || !PMIx_Group_destruct("one", NULL, 0));
}

/* For PMIx 6, whose leaders need not know each other. */
static bool open_group(void) {
    pmix_info_t *results, *leaders = directive("pmix.grp.btstrp", &(size_t){2}, PMIX_SIZE);
    size_t count;
    return PMIx_Group_construct("open", &me, 1, leaders, 1, &results, &count) == PMIX_ERR_NOT_SUPPORTED;
}

/* Rank 1 spawns three ranks on its own host. Rank 0 knows no more of them than their namespace. */
static bool resolve(void) {
    pmix_nspace_t child = "";
    pmix_value_t *name, *host;
    pmix_proc_t *peers;
    size_t count, everyone;
    char *hosts;
    PMIx_Get(me.rank ? &me : &other, PMIX_HOSTNAME, NULL, 0, &host);
    if (me.rank) {
        pmix_app_t app = {.cmd = "true", .argv = (char *[]){"true", NULL}, .maxprocs = 3};
        PMIx_Spawn(directive(PMIX_HOST, host->data.string, PMIX_STRING), 1, &app, 1, child);
        PMIx_Put(PMIX_GLOBAL, "child", &(pmix_value_t){.type = PMIX_STRING, .data.string = child});
        return !PMIx_Commit();
    }
    if (PMIx_Get(&other, "child", NULL, 0, &name) || PMIx_Resolve_peers(host->data.string, NULL, &peers, &everyone)) return false;
    if (PMIx_Resolve_nodes(name->data.string, &hosts) || !hosts || strcmp(hosts, host->data.string)) return false;
    return !PMIx_Resolve_peers(hosts, name->data.string, &peers, &count) && count == 3 && peers[2].rank == 2 && everyone == 4;
}

/* These three end rank 1, and so come last. */
static bool early_end(void) {
    if (me.rank == 1) exit(PMIx_Finalize(NULL, 0));
    return !fence();
}

static bool death(void) {
    if (me.rank) raise(SIGKILL);
    listen_for(PMIX_ERR_PROC_ABORTED);
    return hears(PMIX_ERR_PROC_ABORTED) && affected == 1;
}

static bool dismissal(void) {
    pmix_info_t *results;
    size_t count;
    if (me.rank) pause();
    if (!PMIx_Job_control(&other, 1, directive(PMIX_JOB_CTRL_KILL, NULL, PMIX_BOOL), 1, &results, &count)) puts("dismissal");
    exit(PMIx_Finalize(NULL, 0));
}

int main(int argc, char **argv) {
#define CHECK(name) {#name, name}
    struct {
        const char *name;
        bool (*run)(void);
    } checks[] = {CHECK(later_commit), CHECK(get_timeout), CHECK(refresh), CHECK(fence_timeout), CHECK(early_event), CHECK(missed_heartbeat),
                  CHECK(table), CHECK(universe), CHECK(sets), CHECK(unserved), CHECK(group_values), CHECK(added_members), CHECK(open_group),
                  CHECK(resolve), CHECK(early_end), CHECK(death), CHECK(dismissal)};
    alarm(40);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (PMIx_Init(&me, NULL, 0)) return 1;
    all = other = me, all.rank = PMIX_RANK_WILDCARD, other.rank = !me.rank;
    fence();
    for (int word = 1; word < argc; word++)
        for (size_t i = 0; i < sizeof checks / sizeof *checks; i++)
            if (!strcmp(argv[word], checks[i].name) && checks[i].run() & !fence() && !me.rank) puts(argv[word]);
    return PMIx_Finalize(NULL, 0);
}
