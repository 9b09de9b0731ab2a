#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

export OMPI_MCA_mpi_yield_when_idle=1 OMP_NUM_THREADS=1
$MUSTER run --host h1,h2,h3,h4 -n 4 lmp -log none < in.melt
$MUSTER run --host h1:2,h2 -n 3 ./pmi2
