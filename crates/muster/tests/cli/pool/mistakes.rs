//! What a newcomer types by habit or by accident.

use super::script;

#[test]
fn a_scripts_launches_have_its_count_unless_they_name_one() {
    script(
        r#"
        start 'NodeName=n[1-2] CPUs=4'
        submit --script -n 3 -c 2 sh -c 'for how in run srun "run -n 2" "srun -N 2"; do $MUSTER $how echo x | wc -l; done'
        m wait
        same "3 3 2 2" "$(m logs 1 | xargs)""#,
    );
}

#[test]
fn a_node_with_more_cpus_than_its_machine_takes_mpirun() {
    script(
        "start 'NodeName=n1 CPUs=999'; same 600 \"$(m mpirun -np 600 --dry-run --json true | grep -o '\"rank\"' | wc -l)\"",
    );
}

#[test]
fn reloading_a_policy_alone_keeps_the_nodes() {
    script(
        r#"
        start 'NodeName=n1 CPUs=4' 'NodeName=n2 State=DOWN'
        echo PreemptMode=SUSPEND,GANG > policy.conf
        m pool reload --cluster policy.conf
        fails 0 "1 node with 4 CPUs, and 1 out of service" m pool status
        fails 0 "preemption by suspend, gang slices of 30 s" m pool status
        fails 2 "keeps n2 out of service" m pool undrain n2
        echo PremptMode=OFF > policy.conf
        fails 2 "did you mean 'PreemptMode'" m pool reload"#,
    );
}

#[test]
fn a_wait_that_cannot_end_by_itself_says_so() {
    script(
        r#"
        m pool start; submit --hold true
        m wait 2> said & waiting=$!
        soon grep -q "no job is running, and job 1 waits: it is held" said
        m release 1; wait $waiting"#,
    );
}

#[test]
fn jobs_for_other_hosts_do_not_start_here_unasked() {
    script(
        r#"
        fails 1 "there is no pool" m pool status
        m pool start --launcher fork --host a,b; submit --hold true; m pool stop
        fails 0 "going on with 1 unfinished job on a,b" m pool start
        same "a b" "$(m nodes --json | json '*(node["name"] for node in it["nodes"])')"
        m pool stop
        echo a >nodes; PBS_JOBID=1 PBS_NODEFILE=nodes m pool start --launcher fork; m pool stop
        fails 2 "the pool has 1 unfinished job, and was lent a" m pool start
        m pool start --host localhost; m pool stop; m pool start"#,
    );
}

#[test]
fn every_command_finds_the_folder_that_it_is_given() {
    script(
        r#"
        m pool start; unset MUSTER_POOL
        submit --pool pool true; m reserve night -n 1 --pool pool; m wait --pool pool; m reserve night --delete --pool pool
        fails 2 "write --pool=pool" m run --pool pool true
        m run --pool=pool true; m pool stop --pool pool"#,
    );
}

#[test]
fn a_failure_names_its_own_command_and_a_dropped_job_is_no_success() {
    script(
        r#"
        start 'NodeName=n1 CPUs=1'
        printf '# sweep\ntrue\n\nexit 3\n' | submit --commands -
        fails 1 "job 1_2 (exit 3): " m wait
        submit ./gate g; begun g
        fails 2 "job 3 has not started" m submit --immediate true"#,
    );
}
