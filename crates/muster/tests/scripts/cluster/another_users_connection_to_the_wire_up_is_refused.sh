#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

$MUSTER run python3 < client.py
$MUSTER run setpriv --reuid nobody --regid nogroup --clear-groups python3 < client.py || true
