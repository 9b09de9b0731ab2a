#!/bin/bash
# stop_the_first_release OLD_MUSTER
. "${0%/*}/../lib/pool.sh"

old() { "$old_muster" "$@"; }
old_muster=$1
old_pid_of() { old pool status --json | json "it['$1']"; }

old pool start
old submit ./gate g
old submit --hold true
begun g
controller=$(old_pid_of controller) keeper=$(old_pid_of keeper)
for command in jobs "submit true" "run --pool true" "pool status" events; do
  read -ra words <<< "$command"
  fails 2 "it is run by an older muster, 0.1.0; stop it with 'muster pool stop' and start it again" m "${words[@]}"
done
fails 2 "already" m pool start
m pool stop
gone "$controller"; gone "$keeper"; soon gone "$(cat g.pid)"
same "pending pool-stopped" "$(job 1 state requeued)"

# Its keeper alone is stopped too.
rm g.pid
old pool start
begun g
controller=$(old_pid_of controller) keeper=$(old_pid_of keeper)
kill -9 "$controller"
soon gone "$controller"
fails 2 "the pool still has running jobs, but it is run by an older muster" m pool start
fails 125 "the jobs have been ended" m pool stop
gone "$keeper"; soon gone "$(cat g.pid)"

touch g.open
m pool start
fails 2 "use that" old jobs
fails 2 "use that" old run --pool true
m release 2
same "2 completed" "$(m wait)"
