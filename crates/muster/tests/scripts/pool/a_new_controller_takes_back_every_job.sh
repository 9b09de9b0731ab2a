#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n1 CPUs=3'
submit sh -c 'echo >> ended.runs'; m wait
submit ./gate stays; submit sh -c './gate ends; exit 3'
$MUSTER run --pool ./gate attached & attached=$!
begun stays; begun ends; begun attached
submit sh -c 'echo >> waits.runs'
$MUSTER wait 2 2> /dev/null & waiter=$!
crash controller
fails 1 "has lost its controller" m pool status
touch ends.open attached.open
wait $attached; soon gone "$(cat ends.pid)"
m pool start
m wait 4 5
touch stays.open; wait $waiter
soon is 3 failed
same "1 1 1 1 3" "$(starts_of ended) $(starts_of stays) $(starts_of ends) $(starts_of waits) $(job 3 status)"
