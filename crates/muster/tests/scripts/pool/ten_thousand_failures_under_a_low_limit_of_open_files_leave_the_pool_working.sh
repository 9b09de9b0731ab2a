#!/bin/bash
. "${0%/*}/../lib/pool.sh"

(ulimit -n 64; start 'NodeName=localhost CPUs=2')
descriptors() { find "/proc/$(pid_of keeper)/fd" -mindepth 1 | wc -l; }
submit -a 1-9000 no-such-program
submit -a 1-1000 sh -c 'echo failing; exit 1'
for _ in $(seq 30); do m wait > /dev/null || true & done
fails 1 "10000 failed" m wait
wait
submit --hold true
for _ in $(seq 30); do m wait 3 > /dev/null & m run --pool -d 3 "$MUSTER" mpirun true & done
soon eval '[ $(m jobs --state pending | wc -l) -gt 5 ]'
m release 3
for job in $(jobs -p); do wait "$job"; done
test "$(descriptors)" -lt 32
