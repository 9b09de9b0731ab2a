#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n1 CPUs=2'
submit ./gate again; submit --no-requeue ./gate once
begun again; begun once
controller=$(pid_of controller) keeper=$(pid_of keeper)
kill -STOP "$controller"; kill -9 "$keeper" "$controller"
soon gone "$(cat again.pid)"; soon gone "$(cat once.pid)"; soon gone "$controller"
touch again.open
m pool start
m wait 1
same "2 agent-lost, failed agent-lost" "$(job 1 attempts requeued), $(job 2 state cause)"
