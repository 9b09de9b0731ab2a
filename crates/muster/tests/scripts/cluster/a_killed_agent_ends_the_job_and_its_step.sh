#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

cp /bin/sleep nap
salloc -Q -N2 -n2 sh -c '$MUSTER mpirun sh rank.sh; echo $?; while squeue -hs | grep -q .; do sleep 0.1; done'
await all_gone
