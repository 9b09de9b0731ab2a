#!/bin/sh
echo blaunch >> used
[ "$1" = -no-shell ] || exit 64
shift
exec ssh "$@"
