#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n1 CPUs=1' PreemptMode=SUSPEND
submit ./gate low; begun low
submit --priority 1 ./gate high; begun high
soon is_stopped low.pid; is 1 suspended
touch high.open
soon runs low.pid
echo 'NodeName=n[1-2] CPUs=1' > other.conf
fails 2 "no node 'n2'" m pool reload --cluster other.conf
sed -i s/SUSPEND/REQUEUE/ cluster.conf
m pool reload
m run --pool --priority 1 true
soon eval '[ "$(starts_of low)" = 2 ]'
touch low.open; m wait
same "2 preempted" "$(job 1 attempts requeued)"
