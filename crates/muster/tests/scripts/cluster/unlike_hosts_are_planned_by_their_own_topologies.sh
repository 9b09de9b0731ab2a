#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

printf 'h1\nh2\n' > hosts
$MUSTER mpirun --launcher './login {host}' --hostfile hosts hostname | sort | uniq -c | xargs
hwloc-calc -N core all
