#!/bin/bash
. "${0%/*}/../lib/cluster.sh"
. "${0%/*}/../lib/shared_machine.sh"

salloc -Q -N4 -n4 ./job.sh
sbatch -Q -N4 -n4 --wait -o out job.sh
cat out
