#!/bin/bash
. "${0%/*}/../lib/pool.sh"

m pool start
hog='import sys, time; held = b"x" * (60 << 20); open(sys.argv[1], "w"); time.sleep(100)'
submit --mem 30M /usr/bin/python3 -c "$hog" first
fails 1 "out of memory on" m wait 1
same "failed out-of-memory 137" "$(job 1 state cause status)"
fails 137 "limit is 200 MB" m run --pool --mem 200M /usr/bin/python3 -c "${hog/60/300}" second
submit --mem 200M /usr/bin/python3 -c "$hog" third
soon test -e third
same 200 "$(m nodes --json | json 'it["nodes"][0]["mem_used"]')"
m resize 3 --mem 40M
fails 1 "limit is 40 MB" m wait 3
