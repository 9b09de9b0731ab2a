#!/bin/bash
. "${0%/*}/../lib/pool.sh"

m pool start
submit ./gate g; begun g
submit -d afterok:1 touch later
limit() { prlimit --pid "$(pid_of controller)" --fsize="$1":; }
limit $(($(stat -c %s pool/state/journal.*) + 20))
fails 125 "the job is not queued" m submit touch refused
touch g.open
soon eval 'm pool status | grep -q "no job can start"'
limit unlimited
m wait
same 3 "$(m submit true)"
crash controller; m pool start
same "3 completed 1" "$(m wait) $(starts_of g)"
test -e later -a ! -e refused
