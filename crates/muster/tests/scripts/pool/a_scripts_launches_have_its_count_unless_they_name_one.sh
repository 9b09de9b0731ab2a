#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n[1-2] CPUs=4'
submit --script -n 3 -c 2 sh -c 'for how in run srun "run -n 2" "srun -N 2"; do $MUSTER $how echo x | wc -l; done'
m wait
same "3 3 2 2" "$(m logs 1 | xargs)"
