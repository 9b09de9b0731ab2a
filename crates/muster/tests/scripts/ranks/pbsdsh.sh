#!/bin/sh
# Like the real one, it passes on neither input nor variables.
echo pbsdsh >> used
[ "$1 $3" = "-n --" ] || exit 64
host=$(sed -n "$(($2 + 1))p" "$PBS_NODEFILE")
shift 3
exec ssh -n "$host" "$@"
