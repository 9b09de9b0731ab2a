/* A client of Slurm's libpmi2: each rank learns its neighbour's value through the store and through the ring. */
#include <slurm/pmi2.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) if ((call) != PMI2_SUCCESS) fprintf(stderr, "%s failed\n", #call), exit(9)

int main(void) {
    int spawned, size, rank, app, length, found, place, places;
    char job[256], key[32], own[32], next[32], left[32], right[32], shared[32], mapping[256];
    CHECK(PMI2_Init(&spawned, &size, &rank, &app));
    CHECK(PMI2_Job_GetId(job, sizeof job));
    CHECK(PMI2_Info_GetJobAttr("PMI_process_mapping", mapping, sizeof mapping, &found));
    if (!atoi(getenv("MUSTER_LOCAL_RANK"))) CHECK(PMI2_Info_PutNodeAttr("segment", "a;b=c"));
    CHECK(PMI2_Info_GetNodeAttr("segment", shared, sizeof shared, &found, 1));
    sprintf(key, "key-%d", rank), sprintf(own, "v%d", rank);
    CHECK(PMI2_KVS_Put(key, own));
    CHECK(PMI2_KVS_Fence());
    sprintf(key, "key-%d", (rank + 1) % size);
    CHECK(PMI2_KVS_Get(job, PMI2_ID_NULL, key, next, sizeof next, &length));
    CHECK(PMIX_Ring(own, &place, &places, left, right, sizeof left));
    printf("%d/%d app %d: %s %s %s %s %s\n", rank, size, app, next, left, right, shared, mapping);
    return PMI2_Finalize();
}
