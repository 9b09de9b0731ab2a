#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=localhost CPUs=4'
submit -n 3 ./mpich
submit -n 1 ./openmpi : -n 2 ./openmpi
submit -n 3 --script "$MUSTER" mpiexec ./openmpi
m wait
for id in 1 2 3; do same 3 "$(m logs $id | grep -c 'of 3, sum 3')"; done
