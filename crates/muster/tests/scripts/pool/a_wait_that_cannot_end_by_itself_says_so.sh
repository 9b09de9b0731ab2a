#!/bin/bash
. "${0%/*}/../lib/pool.sh"

m pool start; submit --hold true
m wait 2> said & waiting=$!
soon grep -q "no job is running, and job 1 waits: it is held" said
m release 1; wait $waiting
