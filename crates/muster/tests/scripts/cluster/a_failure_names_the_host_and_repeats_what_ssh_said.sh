#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

fails() { "$@" 2>&1 && exit 1; echo "status $?"; }
fails "$MUSTER" run --host h1,h7 -n 2 touch started
fails "$MUSTER" run --launcher 'ssh -o UserKnownHostsFile=/dev/null -o BatchMode=no' --host h1 touch started
fails "$MUSTER" run --host h1,h2 touch started : ./absent | tail -n 1
ip link set port-h2 down
fails "$MUSTER" run --start-timeout 1 --host h2 touch started
test ! -e started; await all_gone
