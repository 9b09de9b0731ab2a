#!/bin/bash
. "${0%/*}/../lib/pool.sh"

m pool start; submit --hold true; submit --hold echo; m pool stop
journal() { echo pool/state/journal.*; }
head -c 56 "$(journal)" | tail -c 40 > torn; cat torn >> "$(journal)"
fails 0 "are dropped" m pool start
same 3 "$(m submit true)"
m pool stop
printf X | dd of="$(journal)" bs=1 seek=40 conv=notrunc status=none
cp "$(journal)" damaged
fails 2 "the record at byte 16 fails its checksum" m pool start
fails 125 "is damaged" m jobs
cmp "$(journal)" damaged
