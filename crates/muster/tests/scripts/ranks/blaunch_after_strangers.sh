#!/bin/bash
# Before the real agent come a silent connection, garbage, and an agent with another key.
read -r key; shift
[[ $* =~ --dial\ ([0-9.]+):([0-9]+) ]]; port=/dev/tcp/${BASH_REMATCH[1]}/${BASH_REMATCH[2]}
exec 8<>"$port"; head -c 3000 /dev/urandom > "$port"
printf '%064d\n' 0 | ssh "$@" 2> stranger
echo "$*" | grep -c "$key" > key-on-command-line
echo "$key" | ssh "$@"
