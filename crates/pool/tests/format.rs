//! A journal that version 1 of the format has written. It must open in every later release, so it is never renewed.

use muster_pool::journal::codec::{self, Damage};
use muster_pool::journal::format::*;

const VERSION_1: &[u8] = include_bytes!("fixtures/version-1.journal");

const CAUSES: [Cause; 13] = {
    use Cause::*;
    [
        Completed,
        Failed,
        Cancelled,
        TimedOut,
        OutOfMemory,
        Preempted,
        NodeLost,
        PoolStopped,
        AgentLost,
        NotImmediate,
        DependencyFailed,
        ReservationOver,
        TakenOver,
    ]
};

/// Every kind of record, with every variant of every field.
fn records() -> Vec<Record> {
    const THEN: Micros = 1_800_000_000_000_000;
    let texts: [&[u8]; 8] = [
        b"submit\0-a\x001-13,20-30:5\0-J\0sweep\0--priority=-3\0-t\x0090\0--retries\x002\0--commands\0todo\0",
        b"PATH=/usr/bin:/bin\0LATIN=\xe9\0",
        b"/",
        b"todo",
        &b"true\n".repeat(30),
        b"the commands in todo",
        b"sweep",
        b"mpirun\0-n\x002\0true\0",
    ];
    let array = Job {
        submitted: THEN,
        words: TextId(0),
        environment: TextId(1),
        folder: TextId(2),
        files: [(TextId(3), TextId(4))].into(),
        command: TextId(5),
        name: Some(TextId(6)),
        array: [(1, 13, 1), (20, 30, 5)].into(),
        priority: -3,
        time_limit: Some(5_400_000_000),
        retries: 2,
        may_requeue: true,
        attach_token: None,
    };
    let (files, array_spans, attach_token) = ([].into(), [].into(), Some(u64::MAX));
    let attached = Job {
        words: TextId(7),
        files,
        name: None,
        array: array_spans,
        may_requeue: false,
        attach_token,
        ..array.clone()
    };
    let part = |sharing| Part {
        node: "ash".into(),
        component: 1,
        sharing,
        cpus: "0-1".into(),
        bound_to: (sharing != SharingMode::Shared).then(|| "0-1,8-9".into()),
        slots: 2,
        megabytes: 1024,
        devices: [Device { name: "gpu".into(), index: 3, units: 1 }].into(),
    };
    let parts: Box<[Part]> = [SharingMode::Shared, SharingMode::Cpus, SharingMode::Node].map(part).into();
    let run = |element, stage| {
        let (requeued, started) = (Some(Cause::NodeLost), Some(THEN + 1));
        Record::Run {
            job: 1,
            element,
            run: Run { attempts: 3, failures: 1, requeued, started, parts: parts.clone(), stage },
        }
    };
    let ending = |cause| Ending { at: THEN + 2, cause, status: Some(cause as u8), message: "why".into() };
    let holding = |pause| Holding { since: THEN + 3, ran: 4, pause, stop: Some((Cause::Preempted, true)) };
    let reservation = Some(Reservation { start: THEN, end: Some(THEN + 5), parts: parts.clone() });

    let mut records: Vec<_> = texts.map(|text| Record::Text(text.into())).into();
    records.extend([Record::Job(array), Record::Job(attached)]);
    records.extend((1..).zip(CAUSES).map(|(element, cause)| run(Some(element), Stage::Ended(ending(cause)))));
    let pauses = [Some(Pause::Indefinite), Some(Pause::Displaced), Some(Pause::Slice), None];
    records.extend(pauses.map(|pause| run(Some(20), Stage::Holding(holding(pause)))));
    records.extend([
        run(Some(25), Stage::Waiting),
        Record::Flags { job: 2, flags: Flags { is_held: true, dropped: Some(Box::new(ending(Cause::Cancelled))) } },
        Record::Reservation { name: "night".into(), reservation },
        Record::Reservation { name: "day".into(), reservation: None },
        Record::Drain { node: "birch".into(), is_drained: true },
    ]);
    records
}

#[test]
fn a_journal_of_version_1_reads_as_it_was_written() {
    let mut read = Vec::new();
    assert_eq!(codec::decode(VERSION_1, |record| (read.push(record), Ok(())).1), Ok(0));
    assert_eq!(read, records());
}

#[test]
fn a_journal_of_a_later_version_is_refused_by_its_number() {
    let mut later = VERSION_1.to_vec();
    later[12] = 200;
    assert_eq!(codec::decode(&later, |_| Ok(())), Err(Damage::Newer(200)));
}
