#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

export MUSTER_FANOUT=2 UCX_LOG_LEVEL=error OMPI_MCA_btl=^ofi,openib,uct
run() { $MUSTER run "$@" | sort | uniq -c | xargs; }
run --host h1:2,h2:2,h3:2,h4:2 -n 8 ./tour neighbours
run --host h1:2,h2:2,h3 --map-by node -n 5 ./tour neighbours
run --host h1,h2 -n 2 ./tour names
run --host h1,h2 -n 2 ./tour meet
run --host h1,h2,h3,h4 -n 2 ./tour spawn
$MUSTER run --host h1:2,h2:2 -n 4 ./tour abort 42 || echo status $?
all_gone; ls tmp; for host in h1 h2; do ssh $host ls /dev/shm; done
