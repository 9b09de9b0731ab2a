#!/bin/bash
. "${0%/*}/../lib/running_job.sh"

while_running 2 './hello >/dev/null; setsid sleep 999 & echo $! > stray.$MUSTER_RANK; ready; wait' "$MUSTER" run
find tmp -mindepth 1 -maxdepth 1 | wc -l
kill -KILL "$shepherd"
wait $front
status=$?
ls tmp
cat stray.* | xargs ps -o pid= "$rank"
exit $status
