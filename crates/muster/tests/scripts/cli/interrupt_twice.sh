#!/bin/bash
. "${0%/*}/../lib/running_job.sh"

while_running 2 "trap '' INT; ready; exec sleep 999" "$MUSTER" run --grace 1h
while kill -INT $front 2>/dev/null; do sleep 0.2; done
wait $front
