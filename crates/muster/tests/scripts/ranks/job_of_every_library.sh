#!/bin/sh
for program in hello-*; do
  $MUSTER mpiexec ./"$program" || exit
done
