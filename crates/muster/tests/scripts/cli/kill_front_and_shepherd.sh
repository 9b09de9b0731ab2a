#!/bin/bash
. "${0%/*}/../lib/running_job.sh"

while_running 2 'ready; exec sleep 999' "$MUSTER" run
kill -STOP $front "$shepherd"
kill -KILL $front "$shepherd"
while [[ $(ps -o state= "$rank") = [!Z] ]]; do sleep 0.01; done
