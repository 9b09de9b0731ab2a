#!/bin/sh
if [ "$MUSTER_RANK" = 0 ]; then
  wc -l
  touch finished
else
  until [ -e finished ]; do sleep 0.05; done
fi
