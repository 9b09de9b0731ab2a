#!/bin/bash
. "${0%/*}/../lib/pool.sh"

# An address of the first release, with the pid of a bystander and the socket of a stranger.
m pool start
m pool stop
sleep 999 &
bystander=$!
/usr/bin/python3 -c 'import socket, time; s = socket.socket(1); s.bind("pool/state/controller-0"); s.listen(9); open("up", "w"); time.sleep(999)' &
stranger=$!
soon test -e up
printf '{"release":"0.1.0","host":"%s","pid":%d,"socket":"controller-0","ports":[],"key":""}' "$HOSTNAME" "$bystander" > pool/state/epoch.1
fails 2 "it is run by an older muster, 0.1.0; stop it with 'muster pool stop' and start it again" m jobs
fails 125 "does not belong to this pool" m pool stop
kill "$bystander" "$stranger"
