#!/bin/sh
for pid; do :; done
exec gdb -nx -batch -ex bt -p "$pid"
