#!/bin/sh
if [ "$SLURM_PROCID" = 0 ]; then
  echo $$ > pid
  exit 3
fi
until [ -s pid ] && [ ! -e "/proc/$(cat pid)" ]; do :; done
sleep 0.2
echo alive
