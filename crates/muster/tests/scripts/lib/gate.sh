#!/bin/bash
# `gate NAME` notes its process id in NAME.pid and its start in NAME.runs, and ends once NAME.open is there.
echo >>"$1.runs"
echo $$ >"$1.new.$$" && mv "$1.new.$$" "$1.pid"
mkfifo "$1.never.$$" && exec 3<>"$1.never.$$"
until [ -e "$1.open" ]; do read -r -t 0.05 -u 3; done
exit 0
