#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n1 CPUs=2'
mkdir elsewhere; cd elsewhere
submit -a 3-4 -n 2 --stats --report '%j.%a.json' sh -c 'exit $((MUSTER_ARRAY_INDEX - 3))'
fails 1 "1 completed, 1 failed" m wait
fails 0 "s for 2 ranks" m logs 1_3
same "0 2" "$(json 'it["status"], len(it["ranks"])' <1.3.json)"
same 1 "$(json 'it["status"]' <1.4.json)"

mkfifo pipe
submit --report pipe touch ran; submit --report absent/file touch ran
fails 1 "a queued job needs a plain file" m wait 2
fails 1 "cannot write the report" m wait 3
[ ! -e ran ]
