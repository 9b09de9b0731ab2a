//! A journal that format 2 has written. It must open in every later release, so it is never renewed.

use muster_model::resources::{After, JobId};
use muster_pool::job_table::JobTable;
use muster_pool::journal::codec::{self, Damage};
use muster_pool::journal::format::*;

const JOURNAL: &[u8] = include_bytes!("every-record.journal");

const CAUSES: [EndCause; 13] = {
    use EndCause::*;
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
    let texts: [&[u8]; 12] = [
        br#"{"whole":{"request":{"apps":[{"count":2}],"resources":{"queueing":{"array":{"spans":[],"throttle":4}}}}}}"#,
        br#"{"changed":{"base":0,"changes":{"request":{"apps":{"0":{"count":[3]}}},"is_script":[true]}}}"#,
        br#"{"whole":{"PATH":"/bin","GONE":"x"}}"#,
        br#"{"changed":{"base":2,"changes":{"GONE":[],"LATIN":[{"bytes":[233]}]}}}"#,
        br#"{"on":[["success",7]],"any":true}"#,
        br#"["echo 1","echo 2"]"#,
        br#"{"path":"/job.sh","text":"\u0023!/bin/sh\n"}"#,
        b"/work",
        b"sweep",
        br#"{"argv":[["a","b"]],"chdir":"c","env":[{"unset":"D"}],"output":"o","error":"e","report":"r","commands_file":"f"}"#,
        b"the reason",
        b"./old --app",
    ];
    let array = JobRecord {
        spec: StoredSpec::Whole(SpecTexts {
            common: TextId(1),
            environment: TextId(3),
            dependencies: Some(TextId(4)),
            commands: Some(TextId(5)),
            script: Some(TextId(6)),
        }),
        folder: TextId(7),
        name: Some(TextId(8)),
        array: [(1, 13, 1), (20, 30, 5)].into(),
        priority: -3,
        time_limit: Some(5_400_000_000),
        retries: 2,
        may_requeue: true,
        attach_token: None,
    };
    let spec = StoredSpec::Refused { reason: TextId(10), may_name_files: true };
    let refused = JobRecord { spec, folder: TextId(7), attach_token: Some(u64::MAX), ..JobRecord::default() };
    let lost = JobRecord { spec: StoredSpec::Lost, ..JobRecord::default() };
    let part = |sharing| ShareRecord {
        node: "ash".into(),
        component: 1,
        sharing,
        cpus: "0-1".into(),
        bound_to: (sharing != StoredSharing::Shared).then(|| "0-1,8-9".into()),
        slots: 2,
        megabytes: 1024,
        devices: [DeviceRecord { name: "gpu".into(), index: 3, units: 1 }].into(),
    };
    let parts: Box<[ShareRecord]> = [StoredSharing::Shared, StoredSharing::Cpus, StoredSharing::Node].map(part).into();
    let run = |element, stage| {
        let requeued = Some(EndCause::NodeLost);
        let started = Some(THEN + 1);
        Record::Run {
            job: 1,
            element,
            run: RunRecord { attempts: 3, failures: 1, requeued, started, parts: parts.clone(), stage },
        }
    };
    let usage = RunUsage { signal: Some(9), cpu: 6, peak_bytes: 7 };
    let ending = |cause| RunEnd { at: THEN + 2, cause, status: Some(cause as u8), message: "why".into(), usage };
    let holding = |pause| HoldingRecord { since: THEN + 3, ran: 4, pause, stop: Some((EndCause::Preempted, true)) };
    let end = Some(StepEnd { at: THEN + 9, status: Some(137), usage });
    let step = StepRecord { number: 2, name: "solve".into(), nodes: "n[1-2]".into(), tasks: 4, started: THEN + 8, end };
    let reservation = Some(ReservationRecord { start: THEN, end: Some(THEN + 5), parts: parts.clone() });

    let mut records: Vec<_> = texts.map(|text| Record::Text(text.into())).into();
    let jobs = [(9, array), (11, refused), (11, lost)];
    records.extend(jobs.map(|(own, job)| Record::Job { submitted: THEN, own: TextId(own), job }));
    records.extend((1..).zip(CAUSES).map(|(element, cause)| run(Some(element), Stage::Ended(ending(cause)))));
    let pauses = [Some(StoredPause::Indefinite), Some(StoredPause::Displaced), Some(StoredPause::Slice), None];
    records.extend(pauses.map(|pause| run(Some(20), Stage::Holding(holding(pause)))));
    records.extend([
        run(Some(25), Stage::Waiting),
        Record::Flags { job: 2, flags: Flags { is_held: true, dropped: Some(Box::new(ending(EndCause::Cancelled))) } },
        Record::Reservation { name: "night".into(), reservation },
        Record::Reservation { name: "day".into(), reservation: None },
        Record::Drain { node: "birch".into(), is_drained: true },
        Record::Step { job: 1, element: Some(20), step },
    ]);
    records
}

#[test]
fn the_records_read_as_they_were_written() {
    let mut read = Vec::new();
    let torn = codec::decode(JOURNAL, |record| {
        read.push(record);
        Ok(())
    });
    assert_eq!(torn, Ok(0));
    assert_eq!(read, records());
}

#[test]
fn setbacks_read_as_they_were_written() {
    let remnant = Some(Remnant { nodes: vec!["b".into()], since: 4, expected: 5, longest: 6 });
    let setbacks = SetbackRecord { attempt: 3, losses: 2, failed_on: vec!["a".into()], remnant };
    let bytes = [7, 1, 1, 9, 3, 2, 1, 1, b'a', 1, 1, 1, b'b', 4, 5, 6];
    assert_eq!(postcard::from_bytes(&bytes), Ok(Record::Setbacks { job: 1, element: Some(9), setbacks }));
}

#[test]
fn forgotten_jobs_and_allocations_read_as_they_were_written() {
    assert_eq!(postcard::from_bytes(&[9, 4]), Ok(Record::Forget { job: 4 }));
    assert_eq!(postcard::from_bytes(&[10, 2, 7]), Ok(Record::Forgotten { jobs: 2, elements: 7 }));
    assert_eq!(postcard::from_bytes(&[11, 1, 1, b'x']), Ok(Record::Source { id: 1, json: "x".into() }));
    assert_eq!(postcard::from_bytes(&[12, 3, 0]), Ok(Record::Allocation { id: 3, json: None }));
    let source = r#"{"spec":{"system":"slurm","flags":["-N1"],"environment":{"PATH":"/bin"},"folder":"/work","setup":"true",
        "max_allocations":4,"max_queued":2,"max_node_hours":9.5,"idle_timeout":300.0,"warn_before":60.0,"drain_before":90.0},
        "seed":7,"is_removed":false,"node_seconds":7200,"failures":1,"error":"why","paused_until":5,
        "shape":{"usable":8,"nodes":[[{"sockets":2,"cores_per_socket":4,"threads_per_core":1,"memory":100,"features":["a"],
        "devices":[{"name":"gpu","model":"b","index":0,"units":1,"slices_of":null}]},2]]}}"#;
    let allocation = r#"{"source":1,"state":"running","name":"muster-0","batch_id":"9","hosts":"n[1-2]","nodes":2,
        "submitted":1,"started":2,"ended":3,"note":"why","has_run_jobs":true}"#;
    let records =
        [Record::Source { id: 1, json: source.into() }, Record::Allocation { id: 1, json: Some(allocation.into()) }];
    let mut job_table = JobTable::default();
    records.into_iter().for_each(|record| job_table.apply(record).unwrap());
    let parsed = |text| serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert_eq!(serde_json::to_value(&job_table.supply.sources[&1]).unwrap(), parsed(source));
    assert_eq!(serde_json::to_value(&job_table.supply.allocations[&1]).unwrap(), parsed(allocation));
}

#[test]
fn the_texts_give_the_spec() {
    let (job_table, _) = JobTable::read(JOURNAL).unwrap();
    let spec = job_table.spec(JobId(1), job_table.entry(JobId(1)).unwrap()).unwrap();
    let queueing = &spec.request.resources.queueing;
    assert_eq!((&queueing.dependencies.on[..], queueing.priority), (&[(After::Success, JobId(7))][..], -3));
    let found = serde_json::to_value(&spec).unwrap();
    for (pointer, expected) in [
        ("/environment", r#"{"LATIN":{"bytes":[233]},"PATH":"/bin"}"#),
        ("/folder", r#""/work""#),
        ("/name", r#""sweep""#),
        ("/is_script", "true"),
        ("/script/path", r#""/job.sh""#),
        ("/commands", r#"{"file":"f","lines":["echo 1","echo 2"],"are_values":false}"#),
        ("/output", r#""o""#),
        ("/error", r#""e""#),
        ("/request/env", r#"[{"unset":"D"}]"#),
        ("/request/apps/0/count", "3"),
        ("/request/apps/0/program/argv", r#"["a","b"]"#),
        ("/request/apps/0/program/chdir", r#""c""#),
        ("/request/supervision/report", r#""r""#),
        ("/request/supervision/time_limit", "5400"),
        ("/request/resources/queueing/array/throttle", "4"),
        ("/request/resources/queueing/array/spans/1/step", "5"),
    ] {
        assert_eq!(found.pointer(pointer), serde_json::from_str(expected).ok().as_ref(), "{pointer}");
    }
    let refused = job_table.entry(JobId(2)).unwrap();
    assert_eq!(job_table.spec(JobId(2), refused).unwrap_err().reason, "the reason");
    assert_eq!(job_table.row(JobId(2).into(), refused).command, "./old --app");
}

#[test]
fn a_journal_of_a_later_version_is_refused_by_its_number() {
    let mut later = JOURNAL.to_vec();
    later[12] = 200;
    assert_eq!(codec::decode(&later, |_| Ok(())), Err(Damage::Newer(200)));
}
