#!/bin/bash
. "${0%/*}/../lib/pool.sh"

fails 0 "job 1 cannot run as submitted" m pool start
fails 0 "held, since unknown option '--no-such-flag'" m why 1
fails 2 "job 1 stays held" m release 1
soon eval 'm why 3 | grep -q "held, since line 2"'
same "pending True, pending False, pending True" "$(job 1 state held), $(job 2 state held), $(job 3 state held)"
sed -i /SBATCH/d batch
m cancel 1; m release 3; m wait 2 3
