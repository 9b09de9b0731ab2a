#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n1 CPUs=1'
submit ./gate first
submit sh -c 'echo low >> order'
submit --priority 5 sh -c 'echo high >> order'
submit --retries 2 sh -c 'echo try >> order; false'
submit -d afterok:4 true
submit -d afternotok:4 sh -c 'echo rescue >> order'
submit -t 200ms sleep 100
fails 0 "it depends on job 4" m why 5
touch first.open
fails 1 "4 completed, 2 failed, 1 cancelled" m wait
same "high low try try try rescue" "$(xargs < order)"
same "cancelled dependency-failed" "$(job 5 state cause)"
same "failed timed-out 124" "$(job 7 state cause status)"
