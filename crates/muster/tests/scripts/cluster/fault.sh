#!/bin/bash
# fault NAME: runs a job on h1, on h2 behind it, and on h3, whose ranks and their children ignore SIGTERM.
. "${0%/*}/../lib/cluster.sh"

cp /bin/sleep nap
set -m
MUSTER_FANOUT=2 $MUSTER run --host-timeout 4 --grace 1h --host h1,h2,h3 -n 3 sh rank.sh &
front=$!
await test -e up.h1 -a -e up.h2 -a -e up.h3
read -r agent < up.h1
finish() { wait -f $front || echo status $?; }

case $1 in
  killed-agent) kill -KILL "$agent"; finish ;;
  killed-front) kill -KILL $front; finish ;;
  frozen-host)
    mapfile -t frozen < <(ip netns pids h1)
    kill -STOP "${frozen[@]}"; finish; kill -CONT "${frozen[@]}"
    ;;
  cut-link) ip link set port-h2 down; finish ;;
  stopped-or-busy)
    stopped() { [ "$(ps -C nap -o state= | sort -u)" = "$1" ]; }
    kill -TSTP $front; await stopped T; sleep 5; kill -CONT $front; await stopped S
    $MUSTER run --host-timeout 4 --host h1,h2 --oversubscribe -n 16 timeout --preserve-status -s WINCH 5 \
        sh -c 'trap exit WINCH; while :; do :; done'
    leftovers | grep -c nap; kill -KILL $front
    ;;
  *) exit 2 ;;
esac
await all_gone
ls tmp
