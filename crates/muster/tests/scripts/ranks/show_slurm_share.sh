#!/bin/sh
echo "$(hostname) $SLURM_CPUS_ON_NODE $CUDA_VISIBLE_DEVICES"
