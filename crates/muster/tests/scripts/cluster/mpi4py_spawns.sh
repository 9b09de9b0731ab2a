#!/bin/bash
# mpi4py_spawns PYTHON COMMAND...: the command runs the tests of mpi4py itself.
. "${0%/*}/../lib/cluster.sh"

# The hosts share this machine's cores and have no fabric, which muster cannot know.
export OMPI_MCA_btl=^ofi OMPI_MCA_pml=ob1 UCX_MEM_EVENTS=no UCX_LOG_LEVEL=error OMPI_MCA_mpi_yield_when_idle=1
$MUSTER run --host h1,h2:2 -n 1 "${@:2}"
$MUSTER run --host h1,h2:2 -n 1 "$1" futures.py
