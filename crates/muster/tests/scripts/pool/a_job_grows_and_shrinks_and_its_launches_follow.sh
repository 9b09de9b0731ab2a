#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n[1-3] CPUs=2'
submit -n 2 --script sh -c './gate a; $MUSTER mpirun echo x | wc -l; ./gate b; $MUSTER mpirun echo x | wc -l'
submit -w n3 ./gate giver
begun a; begun giver
fails 2 "cannot grow" m resize 1 --add-nodes 2
same "job 1 has 4 CPUs of n[1-2]" "$(m resize 1 --add-nodes 1)"
m resize 1 --take-over 2
m resize 1 --add-cpus 1
soon gone "$(cat giver.pid)"
crash controller; m pool start
touch a.open; begun b
fails 2 "still has ranks on n1" m resize 1 --drop-nodes n1
m resize 1 --drop-nodes n2
m run --pool -n 2 -w n2 true
touch b.open; m wait 1
same "6 4 taken-over" "$(m logs 1 | xargs) $(job 2 cause)"
