#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

export PATH=$PWD/bin:$PATH LSB_MCPU_HOSTS='h1 1 h2 1' MUSTER_FANOUT=1
ip link add spare type veth peer name other; ip address add 10.88.0.1/24 dev spare; ip link set spare up
$MUSTER mpirun hostname | sort | xargs
ip -n h1 route add unreachable 10.77.0.3
$MUSTER mpirun --iface 10.77.0.0/16 hostname | sort | xargs
$MUSTER mpirun --iface spare true || echo $?
$MUSTER mpirun --iface ib0 true || echo $?
