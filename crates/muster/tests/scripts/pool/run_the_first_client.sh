#!/bin/bash
. "${0%/*}/../lib/pool.sh"

MUSTER_POOL=$PWD/$(printf 'long/%.0s' {1..40})
m pool start
/usr/bin/python3 -I client.py
