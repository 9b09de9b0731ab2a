#!/bin/bash
. "${0%/*}/../lib/pool.sh"

m pool start
m events --json > told &
soon test -s told
submit sh -c 'echo early; ./gate g; seq 300000'
m logs -f 1 > followed &
soon grep -q early followed
touch g.open
wait $!
same "300001 300000" "$(wc -l < followed) $(tail -1 followed)"
m pool stop
wait
same "listening submitted started ended" "$(while read -r line; do json 'it["event"]' <<< "$line"; done < told | xargs)"
