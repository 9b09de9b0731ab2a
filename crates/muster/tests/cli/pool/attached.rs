//! Launch commands that queue, and launches inside a job.

use super::script;

#[test]
fn a_queued_run_has_its_input_output_signals_and_status() {
    script(
        r#"
        start 'NodeName=localhost CPUs=2'
        same "0: typed" "$(echo typed | m run --pool -n 2 -l cat)"
        same 500000 "$(m run --pool seq 500000 | wc -l)"
        fails 7 "exited with status 7" m run --pool sh -c 'exit 7'
        fails 124 "time limit" m run --pool -t 200ms sleep 100
        same "failed 7 failed timed-out" "$(job 3 state status) $(job 4 state cause)"
        $MUSTER run --pool sh -c 'trap "echo caught; exit" TERM; ./gate g & wait' > said &
        begun g
        kill $!
        status=0; wait $! || status=$?
        same "143 caught" "$status $(cat said)""#,
    );
}

#[test]
fn a_queued_run_and_its_job_end_together() {
    script(
        r#"
        start 'NodeName=localhost CPUs=1'
        $MUSTER run --pool ./gate a & running=$!
        begun a
        $MUSTER run --pool touch ran & waiting=$!
        soon is 2 pending
        kill -9 $waiting
        soon is 2 cancelled
        fails 143 "job 3 has not started: it was cancelled" m run --pool touch ran & waiting=$!
        soon is 3 pending
        m cancel 3; wait $waiting
        m suspend 1; soon is_stopped a.pid
        kill -9 $running
        soon is 1 cancelled; gone "$(cat a.pid)"
        fails 143 "it was cancelled" m run --pool ./gate b &
        begun b
        m cancel 4; wait $!
        test ! -e ran"#,
    );
}

#[test]
fn a_script_of_backgrounded_launches_packs_itself() {
    script(
        r#"
        start 'NodeName=n[1-2] CPUs=2'
        m link links > /dev/null
        export PATH=$PWD/links:$PATH SLURM_JOB_ID=9 SLURM_JOB_NODELIST='outer[1-9]' SLURM_NTASKS=90
        srun --exclusive -n 2 ./gate a &
        begun a
        srun --exclusive -n 2 ./gate b &
        begun b
        mpirun -np 3 sh -c 'echo $MUSTER_JOB_HOSTS' > hosts &
        soon is 3 pending
        same "n1 0-1 n2 0-1" "$(m jobs --json 1 2 | json '*(job["nodes"][0][key] for job in it["jobs"] for key in ["name", "cpus"])')"
        touch a.open b.open
        wait
        same "3 n1:2,n2:1" "$(uniq -c hosts | xargs)"
        srun -o 'out.%j' true; srun -o 'out.%j' true
        same 2 "$(ls out.* | wc -l)"
        same 4 "$(mpiexec hostname | wc -l)""#,
    );
}

#[test]
fn a_launch_inside_a_job_has_that_jobs_share_and_never_queues() {
    script(
        r#"
        start 'NodeName=n[1-3] CPUs=2'
        export SLURM_JOB_ID=9 SLURM_JOB_NODELIST='outer[1-9]'
        cat > job.sh <<'JOB'
            echo "outer: ${SLURM_JOB_NODELIST:-none}"
            $MUSTER srun -n 4 sh -c 'echo $SLURMD_NODENAME' | sort | xargs
            $MUSTER mpirun sh -c 'echo $MUSTER_SIZE' | xargs
            $MUSTER run --pool -n 1 echo inner
            $MUSTER mpirun --host n3 true 2>&1
            $MUSTER wait 2>&1
            $MUSTER mpirun ./gate left &
            until [ -e left.pid ]; do sleep 0.02; done
JOB
        submit -n 4 --script sh job.sh
        m wait
        same "outer: none|n1 n1 n2 n2|4 4 4 4|inner|muster: n3 is not among the nodes of the job around this launch|muster: job 1 would wait for itself; name the other jobs" \
            "$(m logs 1 | head -6 | paste -sd '|')"
        gone "$(cat left.pid)"
        same "1 completed" "$(m jobs | tail -1)""#,
    );
}

#[test]
fn jobs_are_bound_to_cores_of_their_own() {
    script(
        r#"
        m pool start
        cores=$(m nodes --json | json 'it["nodes"][0]["cpus"]')
        where='grep Cpus_allowed_list /proc/self/status | cut -f2'
        submit -a 1-$cores sh -c "$where; $MUSTER mpirun sh -c '$where'; ./gate g"
        soon eval '[ "$(starts_of g)" = $cores ]'
        touch g.open; m wait
        same "$(m jobs --json --elements | json '*(2 * (job["nodes"][0]["bound_to"] + " ") for job in it["jobs"])' | xargs)" "$(m logs 1 | xargs)"
        same $cores "$(m logs 1 | sort -u | wc -l)""#,
    );
}

#[test]
fn a_reused_shepherd_keeps_to_the_cpus_of_its_present_job() {
    script(
        r#"
        m pool start
        cpus_of='grep -h Cpus_allowed_list'
        same 1 "$(m run --pool sh -c "$cpus_of /proc/self/status /proc/\$PPID/status" | uniq | wc -l)"
        same "$($cpus_of /proc/self/status)" "$(m run --pool --exclusive --bind-to none $cpus_of /proc/self/status)""#,
    );
}

#[test]
fn jobs_see_only_their_own_gpus() {
    script(
        r#"
        start 'NodeName=n1 CPUs=4 Gres=gpu:2'
        for gpus in 1 1; do submit --gres gpu:$gpus sh -c 'echo "[$CUDA_VISIBLE_DEVICES]"; ./gate g'; done
        submit sh -c 'echo "[$CUDA_VISIBLE_DEVICES]"'
        m wait 3; touch g.open; m wait
        same "[0] [1] []" "$(m logs 1) $(m logs 2) $(m logs 3)""#,
    );
}
