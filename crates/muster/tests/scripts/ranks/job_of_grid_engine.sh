#!/bin/sh
$MUSTER mpirun ./hello && $MUSTER mpirun sh -c 'ps -o comm= $(ps -o ppid= $(ps -o ppid= $PPID))'
