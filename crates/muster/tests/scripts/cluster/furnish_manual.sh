#!/bin/bash
# Makes the programs and links that the manual's examples take for granted.
set -eu
cp -r "${0%/*}/../../../../../examples" .
for name in app sea boss hand; do ln hello $name; done
rm hello
$MUSTER link path
ln -s "$MUSTER" path/muster
ln -s /usr/bin/mpicc.openmpi path/mpicc
