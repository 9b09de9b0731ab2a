#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n[1-2] CPUs=2 RealMemory=100' SelectTypeParameters=CR_Core_Memory DefMemPerCPU=1
fails 2 "needs 5 CPUs, and 4 can be had" m submit -n 5 true
fails 2 "needs 200 MB" m submit --mem 200 true
fails 2 "no node 'n3'" m submit --host n3 true
fails 2 "there is no job 4" m submit -d afterok:4 true
fails 2 "unknown option '--retrys'" m submit --retrys 1 true
fails 2 "cannot read 'todo'" m submit --commands todo
fails 0 "would start now, with 3 CPUs of n[1-2]" m submit --test-only -n 3 true
same "n1 n1 n2" "$(m submit --dry-run --json -n 3 true | json '*(rank["host"] for rank in it["ranks"])')"
same "no jobs" "$(m jobs)"
