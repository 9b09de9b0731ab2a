#!/bin/bash
. "${0%/*}/../lib/pool.sh"

m pool start --launcher fork --host own:1
submit ./gate blocker
submit --host own true
submit -t 2:00:00 true
submit -t 10 ./gate again
submit -t 10 --no-requeue ./gate once
fails 2 "own is in the pool already" m pool join --launcher fork --host own
$MUSTER pool join --launcher fork --host guest:2 --time 1:00:00 &
begun again; begun once
is 2 pending; is 3 pending
kill $!; wait $!
gone "$(cat again.pid)"
soon is 5 failed; soon is 4 pending
same "node-lost node-lost" "$(job 4 requeued) $(job 5 cause)"
touch blocker.open again.open
m wait 1 2 3 4

$MUSTER pool join --launcher fork --host guest:2 > joined &
soon test -s joined
soon m submit --test-only -n 3 true
same "own:1,guest:2" "$(m run --pool -n 3 -t 5:00:00 sh -c 'echo $MUSTER_JOB_HOSTS' | uniq)"
m pool stop
wait $!
