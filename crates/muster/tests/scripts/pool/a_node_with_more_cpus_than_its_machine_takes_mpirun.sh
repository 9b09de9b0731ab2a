#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n1 CPUs=999'
same 600 "$(m mpirun -np 600 --dry-run --json true | grep -o '"rank"' | wc -l)"
