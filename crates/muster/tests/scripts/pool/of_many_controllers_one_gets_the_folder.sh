#!/bin/bash
. "${0%/*}/../lib/pool.sh"

# The first round has a fresh folder, and the second comes after a crash.
for _ in 1 2; do
    for n in 1 2 3 4 5 6; do m pool start 2> said.$n & done
    wait
    same 5 "$(cat said.* | grep -c 'already')"
    m run --pool true
    crash controller
done
