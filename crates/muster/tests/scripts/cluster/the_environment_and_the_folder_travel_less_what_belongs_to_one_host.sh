#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

show='echo $(hostname) $COLOUR ${DISPLAY:-none} $(basename $PWD)'
mkdir sub; cd sub
COLOUR=blue DISPLAY=:7 $MUSTER run --host head,h1 -n 2 sh -c "$show" | sort
cd "$(mktemp -d -p /dev/shm)"; trap 'rmdir $PWD' EXIT
$MUSTER run --host h1 sh -c "$show" || echo $?
