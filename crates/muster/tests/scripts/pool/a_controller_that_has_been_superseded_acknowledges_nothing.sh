#!/bin/bash
. "${0%/*}/../lib/pool.sh"

m pool start
controller=$(pid_of controller)
cp pool/state/epoch.1 pool/state/epoch.2
if m submit true; then false; fi
soon gone "$controller"
