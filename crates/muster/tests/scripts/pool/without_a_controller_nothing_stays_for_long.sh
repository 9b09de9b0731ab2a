#!/bin/bash
. "${0%/*}/../lib/pool.sh"

m pool start --linger 0.2
submit ./gate a; begun a
keeper=$(pid_of keeper)
crash controller
soon gone "$keeper"; gone "$(cat a.pid)"
rm a.pid
m pool start; begun a
keeper=$(pid_of keeper)
crash controller
m pool stop
soon gone "$keeper"; gone "$(cat a.pid)"
same "pending pool-stopped" "$(job 1 state requeued)"
m pool start
controller=$(pid_of controller) keeper=$(pid_of keeper)
rm -r pool
soon gone "$controller"; gone "$keeper"
