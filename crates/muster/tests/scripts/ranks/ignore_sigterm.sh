#!/bin/sh
trap '' TERM
setsid ./nap 999 &
ps -o ppid= $PPID > .$$
mv .$$ "up.$(hostname)"
exec ./nap 999
