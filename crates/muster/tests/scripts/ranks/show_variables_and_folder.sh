#!/bin/sh
# shellcheck disable=SC2086 # $B holds a pattern, which shows the folder's files
echo "$MUSTER_RANK" $A $B "$(basename "$PWD")"
