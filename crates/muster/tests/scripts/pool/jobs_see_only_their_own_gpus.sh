#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n1 CPUs=4 Gres=gpu:2'
for gpus in 1 1; do submit --gres gpu:$gpus sh -c 'echo "[$CUDA_VISIBLE_DEVICES]"; ./gate g'; done
submit sh -c 'echo "[$CUDA_VISIBLE_DEVICES]"'
m wait 3; touch g.open; m wait
same "[0] [1] []" "$(m logs 1) $(m logs 2) $(m logs 3)"
