#!/bin/bash
. "${0%/*}/../lib/cluster.sh"
. "${0%/*}/../lib/pool.sh"

m pool start
m pool drain "$(hostname)"
submit -t 30 true
submit -t 2 -N 1 ./gate a
allocation=$(sbatch --parsable -N2 --ntasks-per-node=2 -t 10 -o joined --wrap "$MUSTER pool join")
begun a
same "n1 n2" "$(m run --pool -t 1 -N 2 hostname | sort | xargs)"
is 1 pending
scancel "$allocation"
soon is 2 pending
same node-lost "$(job 2 requeued)"
m pool stop; soon all_gone
