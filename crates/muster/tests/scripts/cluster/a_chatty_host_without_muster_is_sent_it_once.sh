#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

ssh h1 'printf "%s\n" "echo Welcome; printf no-newline; echo Mind the quota >&2" > "$HOME/.bashrc"'
ssh h1 true 2>&1 | grep -q quota
cp "$MUSTER" "/var/tmp/mus ter${PWD##*/}"; trap 'rm "/var/tmp/mus ter${PWD##*/}"' EXIT
where='sh -c "stat -Lc %i:%a /proc/\$PPID/exe /var/tmp/muster-0"'
for round in 1 2; do eval "'/var/tmp/mus ter${PWD##*/}' run --host h1 $where" > round$round; done
cmp round1 round2; cut -d: -f2 round1
ssh h2 'mount -o remount,noexec /var/tmp' >/dev/null 2>&1
"/var/tmp/mus ter${PWD##*/}" run --host h2 true 2>&1 || echo $?
