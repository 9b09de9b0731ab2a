#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

export PATH=$PWD/bin:$PATH MUSTER_FANOUT=2
hosts() { env "$1" "$MUSTER" mpirun --bind-to none hostname | sort | xargs; sort used | uniq -c | xargs; rm used; }
printf 'head\nh1\nh1\nh2\nh3\n' > nodes; hosts PBS_NODEFILE="$PWD"/nodes
hosts LSB_MCPU_HOSTS='h1 1 h3 2'
all_gone; find . -maxdepth 1 -name '*key*'
