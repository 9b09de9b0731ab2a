#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n1 CPUs=1'
printf '# sweep\ntrue\n\nexit 3\n' | submit --commands -
fails 1 "job 1_2 (exit 3): " m wait
submit ./gate g; begun g
fails 2 "job 3 has not started" m submit --immediate true
