#!/bin/bash
# Submits that many MPI jobs of several sizes.
export UCX_LOG_LEVEL=error OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_mpi_yield_when_idle=1
sizes=(1 2 1 3 1 2 5) programs=(./mpich ./openmpi)
for n in $(seq "$1"); do $MUSTER submit -t 5 -n "${sizes[n % 7]}" ./rank "${programs[n % 2]}"; done > /dev/null
