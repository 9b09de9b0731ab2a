#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n1 CPUs=1'
submit ./gate a; submit ./gate b; begun a
fails 2 "job 2 is pending, not running" m suspend 2
m suspend 1
begun b; soon is_stopped a.pid
m resume 1
crash controller; m pool start
fails 0 "until its CPUs are free" m why 1
touch b.open
soon runs a.pid
touch a.open; m wait
