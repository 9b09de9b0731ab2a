#!/bin/sh
[ "$1" = h2 ] && exec ssh h2 taskset -c "$(hwloc-calc --po -I pu pu:0)" sh
exec ssh "$@"
