#!/bin/bash
. "${0%/*}/../lib/cluster.sh"

export MUSTER_FANOUT=2
# Each rank prints its host and the last byte of the address that its host was reached from.
route=(sh -c 'set -- ${SSH_CONNECTION:-here}; echo $(hostname) ${1##*.}')
$MUSTER run --host 'head,h[1-6]' -n 7 "${route[@]}" | sort | xargs
printf 'Match exec "test $(hostname) != head"\n  Port 9\n' > config
launcher="ssh -F $PWD/config $(sed 's/ /=/; s/^/-o/' /etc/ssh/ssh_config | xargs)"
$MUSTER run --launcher "$launcher" --host 'h[1-6]' -n 6 "${route[@]}" | sort | xargs
all_gone
