#!/bin/sh
set -e
PATH=$PWD/links:$PATH
mpirun sh steps.sh | sort | xargs
MUSTER_FANOUT=2 srun -n 4 lmp -in in.melt -log none
