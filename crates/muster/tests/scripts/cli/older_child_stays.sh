#!/bin/bash
. "${0%/*}/../lib/running_job.sh"

with_older_child() {
  sleep 999 &
  echo $! > older
  exec $MUSTER run "$@"
}
while_running 1 'ready; sleep 999' with_older_child
kill -KILL "$shepherd"
wait $front
kill "$(cat older)"
