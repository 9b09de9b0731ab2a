#!/bin/bash
. "${0%/*}/../lib/cluster.sh"
. "${0%/*}/../lib/shared_machine.sh"

$MUSTER link links >/dev/null
salloc -Q -N4 -n4 -c2 --gres=gpu:1 ./job.sh > salloc.out
sbatch -Q -N4 -n4 --wait -o sbatch.out job.sh
all_gone
