#!/bin/bash
. "${0%/*}/../lib/pool.sh"

same "2 pending, 1 running, 1 completed, 5 failed, 8 cancelled; the pool is not running" "$(m jobs | tail -1)"
m pool start
m wait 1_20 1_25 1_30
same "sweep out-of-memory" "$(job 1_5 name cause)"
