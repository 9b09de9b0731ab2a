/* A client of libpmix that asks where the ranks are, as MPICH and Open MPI's reordering do. */
#include <pmix.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    pmix_proc_t own, *peers;
    pmix_value_t *node;
    char *hosts;
    size_t count;
    if (PMIx_Init(&own, NULL, 0) || PMIx_Resolve_nodes(own.nspace, &hosts)) return 1;
    for (char *host = strtok(hosts, ","); host; host = strtok(NULL, ",")) {
        if (PMIx_Resolve_peers(host, own.nspace, &peers, &count)) return 2;
        for (size_t index = 0; index < count; index++) {
            if (PMIx_Get(&peers[index], PMIX_NODEID, NULL, 0, &node)) return 3;
            printf("%u:%s:%u ", peers[index].rank, host, node->data.uint32);
        }
    }
    puts("");
    return PMIx_Finalize(NULL, 0) != PMIX_SUCCESS;
}
