//! Statistics, reports and stacks of submitted jobs.

use super::script;

#[test]
fn each_element_gets_its_own_statistics_and_report() {
    script(
        r#"
        start 'NodeName=n1 CPUs=2'
        mkdir elsewhere; cd elsewhere
        submit -a 3-4 -n 2 --stats --report '%j.%a.json' sh -c 'exit $((MUSTER_ARRAY_INDEX - 3))'
        fails 1 "1 completed, 1 failed" m wait
        fails 0 "s for 2 ranks" m logs 1_3
        same "0 2" "$(json 'it["status"], len(it["ranks"])' <1.3.json)"
        same 1 "$(json 'it["status"]' <1.4.json)"

        mkfifo pipe
        submit --report pipe touch ran; submit --report absent/file touch ran
        fails 1 "a queued job needs a plain file" m wait 2
        fails 1 "cannot write the report" m wait 3
        [ ! -e ran ]"#,
    );
}

#[test]
fn stacks_come_on_request_and_at_the_time_limit() {
    script(
        r#"
        start 'NodeName=n[1-2] CPUs=1'
        submit -n 2 sh -c 'echo $$ >$MUSTER_RANK.pid; exec sleep 100'
        soon eval 'm stacks --job 1 | grep -q "^ranks 0-1 in .*nanosleep"'
        fails 0 "ranks 0-1 on n[1-2]" m stacks --job 1
        m cancel 1; fails 1 cancelled m wait 1
        fails 2 "job 1 is not running" m stacks --job 1

        submit -t 1s --stacks sleep 100
        fails 1 "time limit" m wait 2
        fails 0 "at the time limit: rank 0 in" m logs 2
        same "124 timed-out" "$(job 2 status cause)"

        m run --pool ./gate attached &
        begun attached
        fails 2 "has a launch command of its own" m stacks --job 3
        touch attached.open; wait $!"#,
    );
}
