#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n1 CPUs=1' PreemptMode=GANG SchedulerTimeSlice=1
submit ./gate a; submit ./gate b
begun b
soon eval 'is_stopped b.pid && runs a.pid'
soon eval 'is_stopped a.pid && runs b.pid'
touch a.open b.open; m wait
