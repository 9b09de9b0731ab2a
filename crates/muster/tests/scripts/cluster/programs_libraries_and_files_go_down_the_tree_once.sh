#!/bin/bash
. "${0%/*}/../lib/cluster.sh"
. "${0%/*}/../lib/hidden_program.sh"

export MUSTER_CACHE=$own.cache
head -c 20000000 /dev/urandom > "$own"/data; touch "$own"/empty
$MUSTER run --host 'h[1-4]' -n 4 "$own"/app 2>/dev/null || echo $?
for _ in 1 2; do
    $MUSTER run --host 'head,h[1-4]' --debug wireup --send-libs --preload-files "$own"/data,"$own"/empty \
        -n 4 "$own"/app : -D /var/tmp sh -c 'cksum < data > "$0"; ls empty' "$PWD"/sum 2> trace | sort | xargs
    cksum < "$own"/data | cmp - sum
    grep -o 'lacked [0-9]*' trace | sed 's/[1-9][0-9]*/something/'
done
