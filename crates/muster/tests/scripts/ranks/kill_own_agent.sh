#!/bin/sh
[ "$MUSTER_RANK" = 0 ] || kill -KILL $(($(ps -o ppid= $PPID)))
exec ./nap 999
