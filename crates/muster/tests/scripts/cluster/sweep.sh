#!/bin/bash
# sweep JOBS COMMAND...: the command starts a pool, which lasts until the jobs have ended.
. "${0%/*}/../lib/cluster.sh"
. "${0%/*}/../lib/pool.sh"

"${@:2}" bash sweep.sh "$1"
soon all_gone
m jobs --json | /usr/bin/python3 check.py
