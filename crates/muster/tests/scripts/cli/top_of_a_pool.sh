#!/bin/bash
export MUSTER_POOL=pool; $MUSTER pool start; trap '$MUSTER pool stop' EXIT
$MUSTER submit --exclusive python3 -c 'held = bytearray(b"x") * (300 << 20); open("up", "w"); any(iter(int, 1))'
$MUSTER submit true
until [ -e up ]; do sleep 0.02; done; $MUSTER top; $MUSTER cancel 1 2
