//! The scheduler's decisions, on real processes.

use super::script;

#[test]
fn a_short_job_is_backfilled_and_the_first_in_line_is_told_its_start() {
    script(
        r#"
        start 'NodeName=n1 CPUs=2'
        submit -t 60 ./gate long
        submit -n 2 true
        submit -t 120 true
        submit -t 10 true
        m wait 4
        is 2 pending; is 3 pending
        same 3600 "$(m why --json 2 | json "round(it['expected_start'] - $(job 1 started))")"
        fails 0 "job 2 is ahead of it" m why 3
        fails 0 "would start in 59:" m submit --test-only --priority 1 -n 2 true
        touch long.open; m wait"#,
    );
}

#[test]
fn a_reload_changes_how_jobs_are_preempted_while_they_run() {
    script(
        r#"
        start 'NodeName=n1 CPUs=1' PreemptMode=SUSPEND
        submit ./gate low; begun low
        submit --priority 1 ./gate high; begun high
        soon is_stopped low.pid; is 1 suspended
        touch high.open
        soon runs low.pid
        echo 'NodeName=n[1-2] CPUs=1' > other.conf
        fails 2 "no node 'n2'" m pool reload --cluster other.conf
        sed -i s/SUSPEND/REQUEUE/ cluster.conf
        m pool reload
        m run --pool --priority 1 true
        soon eval '[ "$(starts_of low)" = 2 ]'
        touch low.open; m wait
        same "2 preempted" "$(job 1 attempts requeued)""#,
    );
}

#[test]
fn a_gang_takes_turns() {
    script(
        r#"
        start 'NodeName=n1 CPUs=1' PreemptMode=GANG SchedulerTimeSlice=1
        submit ./gate a; submit ./gate b
        begun b
        soon eval 'is_stopped b.pid && runs a.pid'
        soon eval 'is_stopped a.pid && runs b.pid'
        touch a.open b.open; m wait"#,
    );
}

#[test]
fn a_suspended_job_lends_its_cores_until_it_is_resumed() {
    script(
        r#"
        start 'NodeName=n1 CPUs=1'
        submit ./gate a; submit ./gate b; begun a
        fails 2 "job 2 is pending, not running" m suspend 2
        m suspend 1
        begun b; soon is_stopped a.pid
        m resume 1
        crash controller; m pool start
        fails 0 "until its CPUs are free" m why 1
        touch b.open
        soon runs a.pid
        touch a.open; m wait"#,
    );
}

#[test]
fn a_reservation_keeps_its_cores_across_a_restart() {
    script(
        r#"
        start 'NodeName=n[1-2] CPUs=2'
        same "mine has 2 CPUs of n2" "$(m reserve mine -w n2 -n 2 --time 1h)"
        m pool stop; start 'NodeName=n[1-2] CPUs=2'
        same mine "$(m reserve --json | json 'it["reservations"][0]["name"]')"
        submit -n 3 true
        same n2:1 "$(m run --pool --reservation mine sh -c 'echo $MUSTER_JOB_HOSTS')"
        is 1 pending
        m reserve mine --delete
        m wait"#,
    );
}

#[test]
fn a_job_grows_and_shrinks_and_its_launches_follow() {
    script(
        r#"
        start 'NodeName=n[1-3] CPUs=2'
        submit -n 2 --script sh -c './gate a; $MUSTER mpirun echo x | wc -l; ./gate b; $MUSTER mpirun echo x | wc -l'
        submit -w n3 ./gate giver
        begun a; begun giver
        fails 2 "cannot grow" m resize 1 --add-nodes 2
        same "job 1 has 4 CPUs of n[1-2]" "$(m resize 1 --add-nodes 1)"
        m resize 1 --take-over 2
        m resize 1 --add-cpus 1
        soon gone "$(cat giver.pid)"
        crash controller; m pool start
        touch a.open; begun b
        fails 2 "still has ranks on n1" m resize 1 --drop-nodes n1
        m resize 1 --drop-nodes n2
        m run --pool -n 2 -w n2 true
        touch b.open; m wait 1
        same "6 4 taken-over" "$(m logs 1 | xargs) $(job 2 cause)""#,
    );
}

#[test]
fn a_job_above_its_memory_is_ended_and_the_report_says_so() {
    script(
        r#"
        m pool start
        hog='import sys, time; held = b"x" * (60 << 20); open(sys.argv[1], "w"); time.sleep(100)'
        submit --mem 30M /usr/bin/python3 -c "$hog" first
        fails 1 "out of memory on" m wait 1
        same "failed out-of-memory 137" "$(job 1 state cause status)"
        fails 137 "limit is 200 MB" m run --pool --mem 200M /usr/bin/python3 -c "${hog/60/300}" second
        submit --mem 200M /usr/bin/python3 -c "$hog" third
        soon test -e third
        same 200 "$(m nodes --json | json 'it["nodes"][0]["mem_used"]')"
        m resize 3 --mem 40M
        fails 1 "limit is 40 MB" m wait 3"#,
    );
}
