#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n1 CPUs=2'
submit -a 1-9:2 -o 'out/%j.%2a' sh -c 'echo $MUSTER_JOB_ATTEMPT; [ $MUSTER_ARRAY_INDEX -lt 6 ] || [ -e mended ]'
fails 1 "3 completed, 2 failed" m wait 1
same "7 9" "$(m jobs --json --elements --state failed | json '*(job["element"] for job in it["jobs"])')"
touch mended
m retry 1_7; m wait 1_7
m retry --all; m wait
same "1 1 1 1 2 1 2" "$(cat out/1.0{1,3,5,7,9} | xargs)"
same "1 2" "$(m logs 1_9 | xargs)"
fails 2 "job 1 is completed" m retry 1

submit -a 0-4000000000%1 ./gate big
begun big
m cancel 2_5
same "{'cancelled': 1, 'completed': 0, 'failed': 0, 'pending': 3999999999, 'running': 1, 'suspended': 0}" "$(job 2 elements)"
fails 0 "as many elements of its array run as it allows" m why 2_6
m cancel 2
fails 1 "4000000001 cancelled" m wait 2
gone "$(cat big.pid)"
