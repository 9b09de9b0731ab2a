#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

$MUSTER run --host h1:3,h2:2 -n 5 ./deadlock > out & front=$!
all_up() { [ "$(wc -l < out)" = 5 ]; }; await all_up; sleep 0.2
$MUSTER stacks; kill $front; await all_gone
