#!/bin/bash
. "${0%/*}/../lib/pool.sh"

fails 1 "there is no pool" m pool status
m pool start --launcher fork --host a,b; submit --hold true; m pool stop
fails 0 "going on with 1 unfinished job on a,b" m pool start
same "a b" "$(m nodes --json | json '*(node["name"] for node in it["nodes"])')"
m pool stop
echo a >nodes; PBS_JOBID=1 PBS_NODEFILE=nodes m pool start --launcher fork; m pool stop
fails 2 "the pool has 1 unfinished job, and was lent a" m pool start
m pool start --host localhost; m pool stop; m pool start
