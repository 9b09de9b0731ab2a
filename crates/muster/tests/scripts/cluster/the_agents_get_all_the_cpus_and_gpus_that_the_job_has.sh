#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

for asked in '-n4 -c2 --gpus-per-task=1' '-n2 -c4 --gres=gpu:2' '-n2 -c4 --gpus=4' '-n2 --gpus=3' --exclusive; do
    # shellcheck disable=SC2086 # several flags
    salloc -Q -N2 $asked $MUSTER mpirun --pernode sh rank.sh | sort | xargs
done
