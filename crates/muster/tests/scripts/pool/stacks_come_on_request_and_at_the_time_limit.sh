#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n[1-2] CPUs=1'
submit -n 2 sh -c 'echo $$ >$MUSTER_RANK.pid; exec sleep 100'
soon eval 'm stacks --job 1 | grep -q "^ranks 0-1 in .*nanosleep"'
fails 0 "ranks 0-1 on n[1-2]" m stacks --job 1
m cancel 1; fails 1 cancelled m wait 1
fails 2 "job 1 is not running" m stacks --job 1

submit -t 1s --stacks sleep 100
fails 1 "time limit" m wait 2
fails 0 "at the time limit: rank 0 in" m logs 2
same "124 timed-out" "$(job 2 status cause)"

m run --pool ./gate attached &
begun attached
fails 0 "rank 0 on n" m stacks --job 3
touch attached.open; wait $!
