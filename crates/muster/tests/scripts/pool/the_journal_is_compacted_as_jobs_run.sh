#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n1 CPUs=1'
submit -a 1-6000 --hold true
for _ in 1 2; do m cancel $(seq -f 1_%g 6000); m retry 1; done
soon eval '[ $(stat -c %s pool/state/journal.*) -lt 250000 ]'
crash controller
same "6000 pending; the pool is not running" "$(m jobs | tail -1)"
