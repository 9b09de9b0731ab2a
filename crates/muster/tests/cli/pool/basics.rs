//! Submitting, listing, waiting, cancelling and retrying.

use super::{script, script_in};
use crate::support::{Library, Scratch, assert_documented};

#[test]
fn the_reference_page_matches_the_option_table() {
    assert_documented(&muster_syntax::pool::SUBMIT);
}

#[test]
fn a_job_runs_in_its_callers_surroundings_and_leaves_its_result() {
    script(
        r#"
        fails 2 "there is no pool in" m submit true
        m pool start
        mkdir sub
        same 1 "$(cd sub; WORD=$'a b\n$c' m submit sh -c 'pwd; echo "$WORD" "$1" $MUSTER_JOB_ID; cat; echo err >&2' - '*')"
        same '{"id":2}' "$(m submit --json -J $'bad\e[2J' sh -c 'exit 7')"
        submit no-such-program
        same "1 completed" "$(m wait 1)"
        same "$PWD/sub"$'\na b\n$c * 1\nerr' "$(m logs 1)"
        fails 1 "job 2 (bad\u{1b}[2J): rank 0" m wait
        same "failed 7" "$(job 2 state status)"
        fails 0 "cannot run 'no-such-program'" m logs 3
        controller=$(pid_of controller) keeper=$(pid_of keeper)
        m pool stop
        gone $controller; gone $keeper
        same "failed 127" "$(job 3 state status)"
        fails 1 "1 completed, 2 failed" m wait
        fails 1 "is not running" m pool status
        fails 2 "is not running" m submit true
        fails 2 "there is no job 9" m wait 9"#,
    );
}

#[test]
fn what_could_never_run_is_refused_at_once() {
    script(
        r#"
        start 'NodeName=n[1-2] CPUs=2 RealMemory=100' SelectTypeParameters=CR_Core_Memory DefMemPerCPU=1
        fails 2 "needs 5 CPUs, and 4 can be had" m submit -n 5 true
        fails 2 "needs 200 MB" m submit --mem 200 true
        fails 2 "no node 'n3'" m submit --host n3 true
        fails 2 "there is no job 4" m submit -d afterok:4 true
        fails 2 "unknown option '--retrys'" m submit --retrys 1 true
        fails 2 "sends no files" m submit --bcast true
        fails 2 "cannot read 'todo'" m submit --commands todo
        fails 0 "would start now, with 3 CPUs of n[1-2]" m submit --test-only -n 3 true
        same "n1 n1 n2" "$(m submit --dry-run --json -n 3 true | json '*(rank["host"] for rank in it["ranks"])')"
        same "no jobs" "$(m jobs)""#,
    );
}

#[test]
fn an_array_is_listed_cancelled_and_retried_by_element() {
    script(
        r#"
        start 'NodeName=n1 CPUs=2'
        submit -a 1-9:2 -o 'out/%j.%2a' sh -c 'echo $MUSTER_JOB_ATTEMPT; [ $MUSTER_ARRAY_INDEX -lt 6 ] || [ -e mended ]'
        fails 1 "3 completed, 2 failed" m wait 1
        same "7 9" "$(m jobs --json --elements --state failed | json '*(job["element"] for job in it["jobs"])')"
        touch mended
        m retry 1_7; m wait 1_7
        m retry --all; m wait
        same "1 1 1 1 2 1 2" "$(cat out/1.0{1,3,5,7,9} | xargs)"
        same "1 2" "$(m logs 1_9 | xargs)"
        fails 2 "job 1 is completed" m retry 1

        submit -a 0-4000000000%1 ./gate big
        begun big
        m cancel 2_5
        same "{'cancelled': 1, 'completed': 0, 'failed': 0, 'pending': 3999999999, 'running': 1, 'suspended': 0}" "$(job 2 elements)"
        fails 0 "as many elements of its array run as it allows" m why 2_6
        m cancel 2
        fails 1 "4000000001 cancelled" m wait 2
        gone "$(cat big.pid)""#,
    );
}

#[test]
fn a_file_of_commands_is_kept_as_it_was_at_the_submit() {
    script(
        r#"
        m pool start
        printf '\xef\xbb\xbf# sweep\r\necho one | tr o O\r\n\r\n\techo two > second\r\n' > todo
        submit --hold --commands todo
        rm todo
        echo 'echo three' | submit --commands -
        m wait 2; m pool stop; m pool start
        fails 0 "it is held" m why 1
        m release 1; m wait
        same "One two three" "$(m logs 1) $(cat second) $(m logs 2)""#,
    );
}

#[test]
fn dependencies_priorities_retries_and_time_limits_hold() {
    script(
        r#"
        start 'NodeName=n1 CPUs=1'
        submit ./gate first
        submit sh -c 'echo low >> order'
        submit --priority 5 sh -c 'echo high >> order'
        submit --retries 2 sh -c 'echo try >> order; false'
        submit -d afterok:4 true
        submit -d afternotok:4 sh -c 'echo rescue >> order'
        submit -t 200ms sleep 100
        fails 0 "it depends on job 4" m why 5
        touch first.open
        fails 1 "4 completed, 2 failed, 1 cancelled" m wait
        same "high low try try try rescue" "$(xargs < order)"
        same "cancelled dependency-failed" "$(job 5 state cause)"
        same "failed timed-out 124" "$(job 7 state cause status)""#,
    );
}

#[test]
fn logs_follow_a_job_and_events_tell_its_life() {
    script(
        r#"
        m pool start
        m events --json > events &
        soon test -s events
        submit sh -c 'echo early; ./gate g; seq 300000'
        m logs -f 1 > followed &
        soon grep -q early followed
        touch g.open
        wait $!
        same "300001 300000" "$(wc -l < followed) $(tail -1 followed)"
        m pool stop
        wait
        same "listening submitted started ended" "$(while read -r line; do json 'it["event"]' <<< "$line"; done < events | xargs)""#,
    );
}

#[test]
fn with_a_command_the_pool_lasts_until_its_jobs_have_ended() {
    script(
        r#"
        m pool start -- sh -c '$MUSTER submit sh -c "sleep 0.2; touch done"; $MUSTER run --pool true'
        test -e done
        fails 1 "is not running" m pool status
        fails 1 "1 failed" m pool start -- $MUSTER submit false
        fails 3 "no jobs" m pool start -- sh -c 'exit 3'
        $MUSTER pool start -- sh -c '$MUSTER submit ./gate g' &
        begun g
        kill -9 $!
        soon gone "$(cat g.pid)"
        soon is 4 pending"#,
    );
}

#[test]
fn programs_of_both_families_form_their_worlds() {
    let scratch = Scratch::new();
    for (library, name) in [(Library::DebianMpich4, "mpich"), (Library::DebianOpenMpi4, "openmpi")] {
        std::fs::rename(library.compile(&scratch, "hello"), scratch.path(name)).unwrap();
    }
    script_in(
        &scratch,
        r#"
        start 'NodeName=localhost CPUs=4'
        submit -n 3 ./mpich
        submit -n 1 ./openmpi : -n 2 ./openmpi
        submit -n 3 --script $MUSTER mpiexec ./openmpi
        m wait
        for id in 1 2 3; do same 3 "$(m logs $id | grep -c 'of 3, sum 3')"; done"#,
    );
}
