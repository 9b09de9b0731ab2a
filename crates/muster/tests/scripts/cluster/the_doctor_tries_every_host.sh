#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

ssh h3 mount -o remount,size=1m /dev/shm
$MUSTER doctor --host 'h[1-4]'
