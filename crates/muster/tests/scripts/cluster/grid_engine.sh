#!/bin/bash
# grid_engine BED
. "${0%/*}/../lib/cluster.sh"

"$1" h1 h2 h3 -- qsub -sync y -cwd -j y -o out -S /bin/sh -v MUSTER -pe mpi 3 job.sh
all_gone
