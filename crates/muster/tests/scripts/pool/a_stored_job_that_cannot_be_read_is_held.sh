#!/bin/bash
. "${0%/*}/../lib/pool.sh"

fails 0 "job 1 cannot run as submitted" m pool start
fails 0 "held, since its record cannot be read: unknown field \`flux" m why 1
fails 2 "job 1 stays held" m release 1
soon eval 'm why 3 | grep -q "held, since its record cannot be read: unknown field .chroot"'
same "pending True, pending False, pending True" "$(job 1 state held), $(job 2 state held), $(job 3 state held)"
m cancel 1
m wait 2
