#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n[1-2] CPUs=1'
submit -w n1 ./gate g; begun g
fails 2 "no node 'n9'" m pool drain n9
m pool drain n1
states() { m nodes --json | json '*(node["state"] for node in it["nodes"])'; }
same "draining idle" "$(states)"
submit -N 2 true
touch g.open; m wait 1
crash controller; m pool start
same "drained idle" "$(states)"
fails 0 "the nodes in service cannot hold it" m why 2
m pool undrain n1; m wait
