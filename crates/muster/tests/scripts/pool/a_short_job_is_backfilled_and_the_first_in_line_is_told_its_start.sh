#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n1 CPUs=2'
submit -t 60 ./gate long
submit -n 2 true
submit -t 120 true
submit -t 10 true
m wait 4
is 2 pending; is 3 pending
same 3600 "$(m why --json 2 | json "round(it['expected_start'] - $(job 1 started))")"
fails 0 "job 2 is ahead of it" m why 3
fails 0 "would start in 59:" m submit --test-only --priority 1 -n 2 true
touch long.open; m wait
