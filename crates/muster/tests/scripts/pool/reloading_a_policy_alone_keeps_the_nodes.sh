#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n1 CPUs=4' 'NodeName=n2 State=DOWN'
echo PreemptMode=SUSPEND,GANG > policy.conf
m pool reload --cluster policy.conf
fails 0 "1 node with 4 CPUs, and 1 out of service" m pool status
fails 0 "preemption by suspend, gang slices of 30 s" m pool status
fails 2 "keeps n2 out of service" m pool undrain n2
echo PremptMode=OFF > policy.conf
fails 2 "did you mean 'PreemptMode'" m pool reload
