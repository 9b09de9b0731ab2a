#!/bin/bash
. "${0%/*}/../lib/pool.sh"

m pool start -- sh -c '$MUSTER submit sh -c "sleep 0.2; touch finished"; $MUSTER run --pool true'
test -e finished
fails 1 "is not running" m pool status
fails 1 "1 failed" m pool start -- "$MUSTER" submit false
fails 3 "no jobs" m pool start -- sh -c 'exit 3'
$MUSTER pool start -- sh -c '$MUSTER submit ./gate g' &
begun g
kill -9 $!
soon gone "$(cat g.pid)"
soon is 4 pending
