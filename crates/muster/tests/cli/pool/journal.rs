//! What outlasts a killed controller, a damaged journal and a full disk.

use super::{script, script_in};
use crate::support::{Scratch, in_repository};
use muster_model::resources::{After, JobId};
use muster_model::{App, JobSpec};
use muster_pool::job_table::JobTable;
use muster_pool::journal::{codec, format::Record};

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
    let fixture = std::fs::read(in_repository("crates/muster/src/format_1/every-record.journal")).unwrap();
    scratch.write("pool/state/journal.1", fixture);
    script_in(&scratch, "a_pool_goes_on_from_a_journal_of_version_1");
}

#[test]
fn a_stored_job_that_cannot_be_read_is_held() {
    let scratch = Scratch::new();
    let mut job_table = JobTable::default();
    let mut records = Vec::new();
    for number in 1..=3 {
        let mut spec = JobSpec { folder: "/".into(), ..JobSpec::default() };
        spec.request.apps.push(App::default());
        spec.request.apps[0].program.argv.push("/bin/true".into());
        match number {
            1 => spec.request.torch = true,
            2 => spec.request.resources.queueing.dependencies.on.push((After::End, JobId(1))),
            _ => spec.request.apps[0].program.chdir = Some("/".into()),
        }
        job_table.add_spec(spec, 0, None, &mut records);
        // The next job's spec must be a text of its own.
        job_table.take_back(&[]);
    }
    // As if a later release had added a field to what job 1 shares with others, and one to job 3's own text.
    let mut journal = codec::header();
    for mut record in records {
        if let Record::Text(text) = &mut record {
            let later = String::from_utf8_lossy(text).replace(r#""torch":true"#, r#""flux":true"#);
            *text = later.replace(r#""chdir":"/""#, r#""chroot":"/""#).as_bytes().into();
        }
        codec::encode(&record, &mut journal);
    }
    scratch.write("pool/state/journal.1", journal);
    script_in(&scratch, "a_stored_job_that_cannot_be_read_is_held");
}

#[test]
fn a_full_disk_refuses_submits_and_loses_nothing() {
    script("a_full_disk_refuses_submits_and_loses_nothing");
}

#[test]
fn the_journal_is_compacted_as_jobs_run() {
    script("the_journal_is_compacted_as_jobs_run");
}
