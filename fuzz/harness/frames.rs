//! The messages on a link, the lines of a pool's API, and the records of its journal. The first byte chooses which.

use muster_api::{Call, ErrorKind, Incoming, JsonLines, Page, PoolEvent, Reply};
use muster_fabric::protocol::{Down, Greeting, Up};
use muster_io::{Framing, Postcard, Unframe};
use muster_message::{Order, Report};
use muster_pool::job_table::JobTable;
use muster_pool::journal::{codec, format::Record};
use muster_pool::protocol::{FromFront, FromWorker, KeeperEvent, ToFront, ToKeeper, ToWorker};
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
        request_lines,
        reply_line,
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

/// Short enough for the fuzzer to pass the limit.
type ShortLines = JsonLines<2000>;

/// Every line of the API is a request or gets an error that is safe to print. The job table answers what it can.
fn request_lines(mut bytes: &[u8]) -> bool {
    let mut job_table = JobTable::default();
    let mut are_sound = !bytes.is_empty();
    while let Some((Incoming { call, .. }, length)) = ShortLines::unframe(bytes, 0).unwrap() {
        bytes = &bytes[length..];
        match call {
            Ok(Call::Submit(submit)) if submit.spec.check().is_ok() => {
                let id = job_table.add_spec(*submit.spec, 0, submit.attach_token, &mut Vec::new());
                assert!(matches!(job_table.describe(id), Ok(muster_api::Described::Spec(_))));
            }
            Ok(Call::List(list)) => are_sound &= job_table.list(&list).is_ok(),
            Ok(Call::Wait(wait)) => are_sound &= job_table.count(&wait.jobs).is_ok(),
            Ok(Call::Active(active)) => drop(job_table.active(active)),
            Ok(_) => {}
            Err(error) => {
                assert!(error.kind != ErrorKind::Other && !error.message.contains(char::is_control), "{error:?}");
                are_sound = false;
            }
        }
    }
    are_sound && bytes.is_empty()
}

fn reply_line(bytes: &[u8]) -> bool {
    let page = <ShortLines as Unframe<Reply<Page>>>::unframe(bytes, 0);
    let event = <ShortLines as Unframe<Reply<PoolEvent>>>::unframe(bytes, 0);
    matches!(page, Ok(Some(_))) || matches!(event, Ok(Some(_)))
}

fn journal_bytes(frames: &[u8]) -> bool {
    let Some((job_table, _)) = super::accepted(JobTable::read(&[&codec::header(), frames].concat())) else {
        return false;
    };
    for (id, entry) in job_table.entries() {
        let _ = (job_table.row(id.into(), entry), job_table.unfinished_spans(id, entry), job_table.spec(id, entry));
    }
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
