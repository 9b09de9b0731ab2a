#!/bin/bash
# picture_on_a_terminal VARIABLES COLUMNS TOPOLOGY
read -ra variables <<< "$1"
plan="$MUSTER mpirun --dry-run --topology '$3' -H a:64,b:64 --map-by hwthread --rank-by node x"
env "${variables[@]}" script -qec "stty cols $2; $plan" /dev/null
