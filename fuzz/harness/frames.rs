//! The messages on a link, and the records of a pool's journal. The first byte chooses which.

use muster_fabric::protocol::{Down, Greeting, Up};
use muster_io::{Framing, Postcard, Unframe};
use muster_message::{Order, Report};
use muster_pool::job_table::JobTable;
use muster_pool::journal::{codec, format::Record};
use muster_pool::protocol::{Ask, FromFront, FromWorker, KeeperEvent, Reply, ToFront, ToKeeper, ToWorker};
use serde::{Serialize, de::DeserializeOwned};

pub fn feed(input: &[u8]) -> bool {
    let readers = [
        read::<Order>,
        read::<Report>,
        read::<Down>,
        read::<Up>,
        read::<Greeting>,
        journal_bytes,
        journal_records,
        read::<Ask>,
        read::<Reply>,
        read::<ToKeeper>,
        read::<KeeperEvent>,
        read::<FromFront>,
        read::<ToFront>,
        read::<FromWorker>,
        read::<ToWorker>,
    ];
    input.split_first().is_some_and(|(&kind, body)| readers[usize::from(kind) % readers.len()](body))
}

fn read<T: Serialize + DeserializeOwned>(body: &[u8]) -> bool {
    let _ = <Postcard as Unframe<T>>::unframe(body, 0);
    let Some(message) = decode::<T>(body) else { return false };
    // An agent relays what it has read.
    let mut relayed = Vec::new();
    Postcard::frame(&message, &mut relayed);
    assert!(matches!(<Postcard as Unframe<T>>::unframe(&relayed, 0), Ok(Some((_, length))) if length == relayed.len()));
    true
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    let framed = [&(body.len() as u32).to_le_bytes(), body].concat();
    Some(Postcard::unframe(&framed, 0).ok()?.expect("the frame is whole").0)
}

fn journal_bytes(frames: &[u8]) -> bool {
    let Some((job_table, _)) = super::accepted(JobTable::read(&[&codec::header(), frames].concat())) else {
        return false;
    };
    job_table
        .entries()
        .for_each(|(id, entry)| _ = (job_table.row(id.into(), entry), job_table.unfinished_spans(id, entry)));
    // Compaction writes these records in place of the journal's.
    let mut compacted = JobTable::default();
    job_table.records().try_for_each(|record| compacted.apply(record)).unwrap();
    assert_eq!(compacted.counts(), job_table.counts());
    true
}

/// No fuzzer guesses a checksum, so these records, with `\n--` between them, are given theirs.
fn journal_records(records: &[u8]) -> bool {
    let mut frames = Vec::new();
    for record in super::split(records, b"\n--").into_iter().filter_map(decode::<Record>) {
        codec::encode(&record, &mut frames);
    }
    !frames.is_empty() && journal_bytes(&frames)
}
