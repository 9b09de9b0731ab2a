#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=localhost CPUs=1'
$MUSTER run --pool ./gate a & running=$!
begun a
$MUSTER run --pool touch ran & waiting=$!
soon is 2 pending
kill -9 $waiting
soon is 2 cancelled
fails 143 "job 3 has not started: it was cancelled" m run --pool touch ran & waiting=$!
soon is 3 pending
m cancel 3; wait $waiting
m suspend 1; soon is_stopped a.pid
kill -9 $running
soon is 1 cancelled; gone "$(cat a.pid)"
fails 143 "it was cancelled" m run --pool ./gate b &
begun b
m cancel 4; wait $!
test ! -e ran
