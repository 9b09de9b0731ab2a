#!/bin/bash
. "${0%/*}/../lib/pool.sh"

m pool start
cpus_of=(grep -h Cpus_allowed_list)
same 1 "$(m run --pool sh -c "${cpus_of[*]} /proc/self/status /proc/\$PPID/status" | uniq | wc -l)"
same "$("${cpus_of[@]}" /proc/self/status)" "$(m run --pool --exclusive --bind-to none "${cpus_of[@]}" /proc/self/status)"
