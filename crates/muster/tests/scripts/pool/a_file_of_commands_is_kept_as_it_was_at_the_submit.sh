#!/bin/bash
. "${0%/*}/../lib/pool.sh"

m pool start
printf '\xef\xbb\xbf# sweep\r\necho one | tr o O\r\n\r\n\techo two > second\r\n' > todo
submit --hold --commands todo
rm todo
echo 'echo three' | submit --commands -
m wait 2; m pool stop; m pool start
fails 0 "it is held" m why 1
m release 1; m wait
same "One two three" "$(m logs 1) $(cat second) $(m logs 2)"
