#!/bin/sh
[ "$MUSTER_RANK" != 0 ] || squeue -hs -o '%j %N' | grep -v batch
hostname
