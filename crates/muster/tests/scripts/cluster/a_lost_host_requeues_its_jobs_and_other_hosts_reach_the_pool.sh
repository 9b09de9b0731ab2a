#!/bin/bash
. "${0%/*}/../lib/cluster.sh"
. "${0%/*}/../lib/pool.sh"

m pool start --host h1:1,h2:1 --host-timeout 2
# shellcheck disable=SC2029 # meant to expand here
on() { ssh "$1" "cd $PWD; MUSTER_POOL=$MUSTER_POOL $MUSTER ${*:2}"; }
fails 2 "already" on h3 pool start
same 1 "$(on h3 submit --host h1,h2 ./gate a)"; begun a
submit --no-requeue ./gate b; begun b
ip link set port-h1 down
soon is 1 pending
same "lost busy" "$(m nodes --json | json '*(node["state"] for node in it["nodes"])')"
touch a.open b.open
on h3 wait > /dev/null
same "2 node-lost" "$(job 1 attempts requeued)"

on h3 pool join --host h3:1,h4:1 > joined &
soon m submit --test-only -n 3 true > /dev/null 2>&1
same "h2 h3 h4" "$(on h4 run --pool -n 3 hostname | sort | xargs)"

submit -n 3 ./gate c; begun c
crash controller
on h2 pool start
touch c.open; m wait > /dev/null
same 3 "$(starts_of c)"
m pool stop; wait; soon all_gone
