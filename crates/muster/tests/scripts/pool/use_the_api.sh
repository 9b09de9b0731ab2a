#!/bin/bash
# use_the_api FUNCTION runs that function of api_user.py on a pool of two nodes.
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n[1-2] CPUs=2 RealMemory=100 Gres=gpu:1' SelectTypeParameters=CR_Core_Memory DefMemPerCPU=1
/usr/bin/python3 -I "${0%/*}/../../programs/api_user.py" "$1"
