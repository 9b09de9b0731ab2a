#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n[1-2] CPUs=2'
same "mine has 2 CPUs of n2" "$(m reserve mine -w n2 -n 2 --time 1h)"
m pool stop; start 'NodeName=n[1-2] CPUs=2'
same mine "$(m reserve --json | json 'it["reservations"][0]["name"]')"
submit -n 3 true
same n2:1 "$(m run --pool --reservation mine sh -c 'echo $MUSTER_JOB_HOSTS')"
is 1 pending
m reserve mine --delete
m wait
