#!/bin/sh
echo "out $MUSTER_RANK"
echo err >&2
