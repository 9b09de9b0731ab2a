#!/bin/bash
# fault_scenarios BED
. "${0%/*}/../lib/cluster.sh"

"$1" --remote --mpicc mpicc.openmpi -- "$MUSTER" run --host h1,h2 --oversubscribe
