#!/bin/bash
. "${0%/*}/../lib/running_job.sh"

while_running 4 'ready; until [ -e go ]; do sleep 0.01; done; [ $MUSTER_RANK = 0 ] && exit 3; exec sleep 99' "$MUSTER" run
echo "$rank"
touch go
wait $front
