#!/bin/bash
. "${0%/*}/../lib/pool.sh"

# The same program under another build id.
m pool start
build=$(json 'it["release"].split("+")[1]' < pool/state/keeper)
/usr/bin/python3 -c 'import sys; sys.stdout.buffer.write(sys.stdin.buffer.read().replace(bytes.fromhex(sys.argv[1]), bytes(20)))' \
  "$build" < "$MUSTER" > other
chmod +x other

same 1 "$(./other submit ./gate g)"
begun g
same running "$(./other jobs --json | json 'it["jobs"][0]["state"]')"
fails 2 "it is run by another build of muster" ./other run --pool true
fails 2 "it is run by another build of muster" ./other pool join --launcher fork --host guest
fails 2 "must be the same build" ./other submit --dry-run true
./other pool stop
gone "$(cat g.pid)"
same "pending pool-stopped" "$(job 1 state requeued)"

rm g.pid
m pool start
begun g
keeper=$(pid_of keeper)
crash controller
fails 2 "the pool still has running jobs, but it is run by another build" ./other pool start
fails 125 "the jobs have been ended" ./other pool stop
gone "$keeper"
soon gone "$(cat g.pid)"
