#!/bin/bash
. "${0%/*}/../lib/running_job.sh"

while_running 2 'ready; until [ -e go ]; do sleep 0.01; done' nohup "$MUSTER" run
kill -HUP $front
sleep 0.2
touch go
wait $front
