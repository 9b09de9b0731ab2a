use super::convert;
use muster_model::resources::{JobId, RunId};
use muster_pool::job_table::JobTable;
use muster_pool::journal::codec::Damage;
use muster_pool::journal::format::*;

/// Has every kind of record, with every variant of every field. It is never renewed.
const JOURNAL: &[u8] = include_bytes!("every-record.journal");
const THEN: Micros = 1_800_000_000_000_000;

fn converted() -> JobTable {
    let mut job_table = JobTable::default();
    assert_eq!(convert(JOURNAL, &mut job_table), Ok(0));
    job_table
}

fn element(element: u32) -> RunId {
    RunId { job: JobId(1), element: Some(element) }
}

#[test]
fn words_and_kept_files_become_a_spec() {
    let job_table = converted();
    let spec = job_table.spec(JobId(1), job_table.entry(JobId(1)).unwrap()).unwrap();
    assert_eq!((spec.name.as_deref(), spec.retries, spec.folder.to_str()), (Some("sweep"), 2, Some("/")));
    assert_eq!(spec.request.resources.queueing.priority, -3);
    assert_eq!(spec.request.supervision.time_limit.unwrap().as_secs(), 5400);
    assert_eq!(spec.commands.unwrap().lines.len(), 30);
    assert_eq!(spec.environment[std::ffi::OsStr::new("LATIN")].as_encoded_bytes(), b"\xe9");

    let attached = job_table.entry(JobId(2)).unwrap();
    assert!(job_table.spec(JobId(2), attached).unwrap().is_attached && attached.flags.is_held);
    assert_eq!(attached.job.attach_token, Some(u64::MAX));
    assert_eq!(attached.flags.dropped.as_ref().unwrap().cause, EndCause::Cancelled);
}

#[test]
fn runs_reservations_and_drains_stay_as_they_were() {
    let job_table = converted();
    for number in 1..=13 {
        let ending = job_table.ending(element(number)).unwrap();
        assert_eq!((ending.cause as u32, ending.status), (number - 1, Some(number as u8 - 1)));
        assert_eq!((ending.at, &*ending.message), (THEN + 2, "why"));
    }
    let run = job_table.run(element(20)).unwrap();
    let holding = HoldingRecord { since: THEN + 3, ran: 4, pause: None, stop: Some((EndCause::Preempted, true)) };
    assert_eq!(run.stage, Stage::Holding(holding));
    assert_eq!(
        (run.attempts, run.failures, run.requeued, run.started),
        (3, 1, Some(EndCause::NodeLost), Some(THEN + 1))
    );
    let part = ShareRecord {
        node: "ash".into(),
        component: 1,
        sharing: StoredSharing::Node,
        cpus: "0-1".into(),
        bound_to: Some("0-1,8-9".into()),
        slots: 2,
        megabytes: 1024,
        devices: [DeviceRecord { name: "gpu".into(), index: 3, units: 1 }].into(),
    };
    assert_eq!(run.parts[2], part);
    assert_eq!(job_table.run(element(25)).unwrap().stage, Stage::Waiting);
    let night = ReservationRecord { start: THEN, end: Some(THEN + 5), parts: run.parts.clone() };
    assert_eq!(job_table.reservations, [("night".into(), night)].into());
    assert_eq!(job_table.drained, ["birch".into()].into());
}

#[test]
fn damage_is_named_and_what_comes_before_it_is_kept() {
    let mut damaged = JOURNAL.to_vec();
    damaged[JOURNAL.len() / 2] ^= 1;
    let mut job_table = JobTable::default();
    assert!(matches!(convert(&damaged, &mut job_table), Err(Damage::Record { .. })));
    assert_eq!(job_table.next_id(), JobId(3));
}
