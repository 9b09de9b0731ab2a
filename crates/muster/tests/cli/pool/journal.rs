//! What outlasts a killed controller, a damaged journal and a full disk.

use super::{script, script_in};
use crate::support::{Scratch, in_repository};

#[test]
fn a_new_controller_takes_back_every_job() {
    script(
        r#"
        start 'NodeName=n1 CPUs=3'
        submit sh -c 'echo >> ended.runs'; m wait
        submit ./gate stays; submit sh -c './gate ends; exit 3'
        $MUSTER run --pool ./gate attached & attached=$!
        begun stays; begun ends; begun attached
        submit sh -c 'echo >> waits.runs'
        $MUSTER wait 2 2> /dev/null & waiter=$!
        crash controller
        fails 1 "has lost its controller" m pool status
        touch ends.open attached.open
        wait $attached; soon gone "$(cat ends.pid)"
        m pool start
        m wait 4 5
        touch stays.open; wait $waiter
        soon is 3 failed
        same "1 1 1 1 3" "$(starts_of ended) $(starts_of stays) $(starts_of ends) $(starts_of waits) $(job 3 status)""#,
    );
}

#[test]
fn jobs_whose_agent_is_gone_too_are_requeued_and_marked() {
    script(
        r#"
        start 'NodeName=n1 CPUs=2'
        submit ./gate again; submit --no-requeue ./gate once
        begun again; begun once
        controller=$(pid_of controller) keeper=$(pid_of keeper)
        kill -STOP $controller; kill -9 $keeper $controller
        soon gone "$(cat again.pid)"; soon gone "$(cat once.pid)"; soon gone $controller
        touch again.open
        m pool start
        m wait 1
        same "2 agent-lost, failed agent-lost" "$(job 1 attempts requeued), $(job 2 state cause)""#,
    );
}

#[test]
fn without_a_controller_nothing_stays_for_long() {
    script(
        r#"
        m pool start --linger 0.2
        submit ./gate a; begun a
        keeper=$(pid_of keeper)
        crash controller
        soon gone $keeper; gone "$(cat a.pid)"
        rm a.pid
        m pool start; begun a
        keeper=$(pid_of keeper)
        crash controller
        m pool stop
        soon gone $keeper; gone "$(cat a.pid)"
        same "pending pool-stopped" "$(job 1 state requeued)"
        m pool start
        controller=$(pid_of controller) keeper=$(pid_of keeper)
        rm -r pool
        soon gone $controller; gone $keeper"#,
    );
}

#[test]
fn killing_the_controller_amid_submits_loses_and_repeats_nothing() {
    let scratch = Scratch::new();
    let ran = script_in(&scratch, &format!("/usr/bin/python3 {} 8", in_repository("tests/bed/crash-pool").display()));
    assert!(ran.stdout.contains("8 rounds") && ran.stdout.contains("0 lost, 0 run again, 0 disturbed"), "{ran:?}");
}

#[test]
fn a_torn_tail_is_dropped_and_other_damage_is_left_alone() {
    script(
        r#"
        m pool start; submit --hold true; submit --hold echo; m pool stop
        journal() { echo pool/state/journal.*; }
        head -c 56 "$(journal)" | tail -c 40 > torn; cat torn >> "$(journal)"
        fails 0 "are dropped" m pool start
        same 3 "$(m submit true)"
        m pool stop
        printf X | dd of="$(journal)" bs=1 seek=40 conv=notrunc status=none
        cp "$(journal)" damaged
        fails 2 "the record at byte 16 fails its checksum" m pool start
        fails 125 "is damaged" m jobs
        cmp "$(journal)" damaged"#,
    );
}

#[test]
fn a_pool_goes_on_from_a_journal_of_version_1() {
    let scratch = Scratch::new();
    let fixture = std::fs::read(in_repository("crates/pool/tests/fixtures/version-1.journal")).unwrap();
    scratch.write("pool/state/journal.1", fixture);
    script_in(
        &scratch,
        r#"
        same "2 pending, 1 running, 1 completed, 5 failed, 8 cancelled; the pool is not running" "$(m jobs | tail -1)"
        m pool start
        m wait 1_20 1_25 1_30
        same "sweep out-of-memory" "$(job 1_5 name cause)""#,
    );
}

#[test]
fn a_stored_job_that_would_now_be_refused_is_held() {
    use muster_pool::journal::codec;
    use muster_pool::journal::format::{Job, Record, TextId};
    let (scratch, mut journal) = (Scratch::new(), codec::header());
    scratch.script("batch", "#!/bin/sh\n#SBATCH -n 2\ntrue\n");
    let of_script = format!("submit --script {} ", scratch.path("batch").display());
    let texts = ["PATH=/usr/bin:/bin ", "/", "submit --no-such-flag true ", "submit -d afterany:1 true ", &of_script];
    for text in texts {
        codec::encode(&Record::Text(text.replace(' ', "\0").as_bytes().into()), &mut journal);
    }
    for words in (2..5).map(TextId) {
        let job = Job {
            submitted: 0,
            words,
            environment: TextId(0),
            folder: TextId(1),
            files: [].into(),
            command: TextId(1),
            name: None,
            array: [].into(),
            priority: 0,
            time_limit: None,
            retries: 0,
            may_requeue: true,
            attach_token: None,
        };
        codec::encode(&Record::Job(job), &mut journal);
    }
    scratch.write("pool/state/journal.1", journal);
    script_in(
        &scratch,
        r#"
        fails 0 "job 1 cannot run as submitted" m pool start
        fails 0 "held, since unknown option '--no-such-flag'" m why 1
        fails 2 "job 1 stays held" m release 1
        soon eval 'm why 3 | grep -q "held, since line 2"'
        same "pending True, pending False, pending True" "$(job 1 state held), $(job 2 state held), $(job 3 state held)"
        sed -i /SBATCH/d batch
        m cancel 1; m release 3; m wait 2 3"#,
    );
}

#[test]
fn a_full_disk_refuses_submits_and_loses_nothing() {
    script(
        r#"
        m pool start
        submit ./gate g; begun g
        submit -d afterok:1 touch later
        limit() { prlimit --pid "$(pid_of controller)" --fsize=$1:; }
        limit $(($(stat -c %s pool/state/journal.*) + 20))
        fails 125 "the job is not queued" m submit touch refused
        touch g.open
        soon eval 'm pool status | grep -q "no job can start"'
        limit unlimited
        m wait
        same 3 "$(m submit true)"
        crash controller; m pool start
        same "3 completed 1" "$(m wait) $(starts_of g)"
        test -e later -a ! -e refused"#,
    );
}

#[test]
fn the_journal_is_compacted_as_jobs_run() {
    script(
        r#"
        start 'NodeName=n1 CPUs=1'
        submit -a 1-6000 --hold true
        for _ in 1 2; do m cancel $(seq -f 1_%g 6000); m retry 1; done
        soon eval '[ $(stat -c %s pool/state/journal.*) -lt 250000 ]'
        crash controller
        same "6000 pending; the pool is not running" "$(m jobs | tail -1)""#,
    );
}
