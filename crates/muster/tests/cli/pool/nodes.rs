//! Nodes that are drained, join and leave.

use super::script;

#[test]
fn a_drained_node_finishes_its_job_and_takes_no_more() {
    script(
        r#"
        start 'NodeName=n[1-2] CPUs=1'
        submit -w n1 ./gate g; begun g
        fails 2 "no node 'n9'" m pool drain n9
        m pool drain n1
        states() { m nodes --json | json '*(node["state"] for node in it["nodes"])'; }
        same "draining idle" "$(states)"
        submit -N 2 true
        touch g.open; m wait 1
        crash controller; m pool start
        same "drained idle" "$(states)"
        fails 0 "the nodes in service cannot hold it" m why 2
        m pool undrain n1; m wait"#,
    );
}

#[test]
fn joined_nodes_take_only_jobs_that_end_in_time_and_leave_with_their_command() {
    script(
        r#"
        m pool start --launcher fork --host own:1
        submit ./gate blocker
        submit --host own true
        submit -t 2:00:00 true
        submit -t 10 ./gate again
        submit -t 10 --no-requeue ./gate once
        fails 2 "own is in the pool already" m pool join --launcher fork --host own
        $MUSTER pool join --launcher fork --host guest:2 --time 1:00:00 &
        begun again; begun once
        is 2 pending; is 3 pending
        kill $!; wait $!
        gone "$(cat again.pid)"
        soon is 5 failed; soon is 4 pending
        same "node-lost node-lost" "$(job 4 requeued) $(job 5 cause)"
        touch blocker.open again.open
        m wait 1 2 3 4

        $MUSTER pool join --launcher fork --host guest:2 > joined &
        soon test -s joined
        soon m submit --test-only -n 3 true
        same "own:1,guest:2" "$(m run --pool -n 3 -t 5:00:00 sh -c 'echo $MUSTER_JOB_HOSTS' | uniq)"
        m pool stop
        wait $!"#,
    );
}
