# shellcheck shell=bash
# Slurm's nodes have only loopback, and share /dev/shm and this machine's cores.
export OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1 OMP_NUM_THREADS=1
