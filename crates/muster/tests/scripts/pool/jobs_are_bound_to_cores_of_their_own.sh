#!/bin/bash
. "${0%/*}/../lib/pool.sh"

m pool start
cores=$(m nodes --json | json 'it["nodes"][0]["cpus"]')
where='grep Cpus_allowed_list /proc/self/status | cut -f2'
submit -a 1-"$cores" sh -c "$where; $MUSTER mpirun sh -c '$where'; ./gate g"
soon eval '[ "$(starts_of g)" = $cores ]'
touch g.open; m wait
same "$(m jobs --json --elements | json '*(2 * (job["nodes"][0]["bound_to"] + " ") for job in it["jobs"])' | xargs)" "$(m logs 1 | xargs)"
same "$cores" "$(m logs 1 | sort -u | wc -l)"
