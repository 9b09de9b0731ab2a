#!/bin/bash
. "${0%/*}/../lib/pool.sh"

m pool start; unset MUSTER_POOL
submit --pool pool true; m reserve night -n 1 --pool pool; m wait --pool pool; m reserve night --delete --pool pool
fails 2 "write --pool=pool" m run --pool pool true
m run --pool=pool true; m pool stop --pool pool
