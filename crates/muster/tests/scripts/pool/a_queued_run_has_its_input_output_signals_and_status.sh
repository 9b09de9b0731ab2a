#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=localhost CPUs=2'
same "0: typed" "$(echo typed | m run --pool -n 2 -l cat)"
same 500000 "$(m run --pool seq 500000 | wc -l)"
fails 7 "exited with status 7" m run --pool sh -c 'exit 7'
fails 124 "time limit" m run --pool -t 200ms sleep 100
same "failed 7 failed timed-out" "$(job 3 state status) $(job 4 state cause)"
$MUSTER run --pool sh -c 'trap "echo caught; exit" TERM; ./gate g & wait' > said &
begun g
kill $!
status=0; wait $! || status=$?
same "143 caught" "$status $(cat said)"
