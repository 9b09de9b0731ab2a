#!/bin/bash
. "${0%/*}/../lib/cluster.sh"
. "${0%/*}/../lib/hidden_program.sh"

head -c 3000000 /dev/zero > big
ssh h1 mount -o remount,size=1m /var/tmp; ssh h2 mount -o remount,noexec /var/tmp
$MUSTER run --host h1 --preload-files big touch started || echo $?
$MUSTER run --host h2 --bcast "$own"/app || echo $?
$MUSTER run --host h2 --preload-files absent touch started || echo $?
ssh h1 ls /var/tmp/muster-0; test ! -e started
