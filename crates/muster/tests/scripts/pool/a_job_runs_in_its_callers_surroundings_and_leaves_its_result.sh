#!/bin/bash
. "${0%/*}/../lib/pool.sh"

fails 2 "there is no pool in" m submit true
m pool start
mkdir sub
same 1 "$(cd sub; WORD=$'a b\n$c' m submit sh -c 'pwd; echo "$WORD" "$1" $MUSTER_JOB_ID; cat; echo err >&2' - '*')"
same '{"id":2}' "$(m submit --json -J $'bad\e[2J' sh -c 'exit 7')"
submit no-such-program
same "1 completed" "$(m wait 1)"
same "$PWD/sub"$'\na b\n$c * 1\nerr' "$(m logs 1)"
fails 1 "job 2 (bad\u{1b}[2J): rank 0" m wait
same "failed 7" "$(job 2 state status)"
fails 0 "cannot run 'no-such-program'" m logs 3
controller=$(pid_of controller) keeper=$(pid_of keeper)
m pool stop
gone "$controller"; gone "$keeper"
same "failed 127" "$(job 3 state status)"
fails 1 "1 completed, 2 failed" m wait
fails 1 "is not running" m pool status
fails 2 "is not running" m submit true
fails 2 "there is no job 9" m wait 9
