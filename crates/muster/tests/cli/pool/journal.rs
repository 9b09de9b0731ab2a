//! What outlasts a killed controller, a damaged journal and a full disk.

use super::{script, script_in};
use crate::support::{Scratch, in_repository};

#[test]
fn a_new_controller_takes_back_every_job() {
    script("a_new_controller_takes_back_every_job");
}

#[test]
fn jobs_whose_agent_is_gone_too_are_requeued_and_marked() {
    script("jobs_whose_agent_is_gone_too_are_requeued_and_marked");
}

#[test]
fn without_a_controller_nothing_stays_for_long() {
    script("without_a_controller_nothing_stays_for_long");
}

#[test]
fn killing_the_controller_amid_submits_loses_and_repeats_nothing() {
    let scratch = Scratch::new();
    let ran = script_in(&scratch, "killing_the_controller_amid_submits_loses_and_repeats_nothing");
    assert!(ran.stdout.contains("8 rounds") && ran.stdout.contains("0 lost, 0 run again, 0 disturbed"), "{ran:?}");
}

#[test]
fn a_torn_tail_is_dropped_and_other_damage_is_left_alone() {
    script("a_torn_tail_is_dropped_and_other_damage_is_left_alone");
}

#[test]
fn a_pool_goes_on_from_a_journal_of_version_1() {
    let scratch = Scratch::new();
    let fixture = std::fs::read(in_repository("crates/pool/tests/fixtures/version-1.journal")).unwrap();
    scratch.write("pool/state/journal.1", fixture);
    script_in(&scratch, "a_pool_goes_on_from_a_journal_of_version_1");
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
    script_in(&scratch, "a_stored_job_that_would_now_be_refused_is_held");
}

#[test]
fn a_full_disk_refuses_submits_and_loses_nothing() {
    script("a_full_disk_refuses_submits_and_loses_nothing");
}

#[test]
fn the_journal_is_compacted_as_jobs_run() {
    script("the_journal_is_compacted_as_jobs_run");
}
