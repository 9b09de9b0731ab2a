#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

PATH=$PWD/bin:$PATH LSB_MCPU_HOSTS='h1 1' $MUSTER mpirun --iface 10.77.0.1 --start-timeout 9 hostname
