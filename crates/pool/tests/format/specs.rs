//! Specs come back from the journal as they went in, and the names under which they are stored do not change.

use crate::arbitrary;
use muster_model::resources::{Array, JobId, RunId, Span};
use muster_model::{App, Commands, JobSpec};
use muster_pool::job_table::JobTable;
use muster_pool::journal::codec;
use muster_pool::journal::format::Record;
use serde_json::Value;
use std::collections::BTreeSet;
use std::time::Duration;

const NAMES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format/names.txt");

fn journal(specs: impl IntoIterator<Item = JobSpec>) -> Vec<u8> {
    let mut job_table = JobTable::default();
    let mut records = Vec::new();
    for spec in specs {
        job_table.add_spec(spec, 0, None, &mut records);
    }
    let mut bytes = codec::header();
    for record in records.iter() {
        codec::encode(record, &mut bytes);
    }
    bytes
}

fn specs_in(journal: &[u8]) -> Vec<JobSpec> {
    let (job_table, _) = JobTable::read(journal).unwrap();
    let mut specs: Vec<JobSpec> = job_table.entries().map(|(id, entry)| job_table.spec(id, entry).unwrap()).collect();
    // The job table gives out the elements' ids, so they are no part of what was submitted.
    for array in specs.iter_mut().flat_map(|spec| &mut spec.request.resources.queueing.array) {
        array.first_id = 0;
    }
    specs
}

/// A random spec, with a sound array and a time limit in whole microseconds.
fn storable(seed: u64) -> JobSpec {
    let mut spec: JobSpec = arbitrary::value(seed);
    if let Some(array) = &mut spec.request.resources.queueing.array {
        array.spans = vec![Span { first: 1, last: 9, step: 2 }];
        array.first_id = 0;
    }
    if let Some(limit) = &mut spec.request.supervision.time_limit {
        *limit = Duration::from_secs(limit.as_secs());
    }
    spec
}

fn plain(number: u32) -> JobSpec {
    let mut spec = JobSpec { folder: "/work".into(), ..JobSpec::default() };
    spec.request.apps.push(App::default());
    spec.request.apps[0].program.argv = vec!["./app".into(), number.to_string().into()];
    spec.environment.extend((0..200).map(|number| (format!("V{number}").into(), "x".repeat(100).into())));
    spec
}

#[test]
fn any_spec_comes_back_from_json_postcard_and_the_journal() {
    let mut specs = Vec::new();
    for seed in 0..200 {
        let spec = storable(seed);
        assert_eq!(serde_json::from_slice::<JobSpec>(&serde_json::to_vec(&spec).unwrap()).unwrap(), spec);
        assert_eq!(postcard::from_bytes::<JobSpec>(&postcard::to_stdvec(&spec).unwrap()).unwrap(), spec);
        // This one is stored as changes to the other.
        let mut similar = JobSpec { limits: arbitrary::value(seed), ..spec.clone() };
        similar.request.stdio.input = arbitrary::value(seed);
        specs.extend([spec, similar]);
    }
    assert!(specs_in(&journal(specs.clone())) == specs);
}

#[test]
fn a_job_takes_little_more_than_what_is_its_own() {
    let variations: [fn(&mut JobSpec, u32); 4] = [
        |_, _| {},
        |spec, number| _ = spec.environment.insert("PWD".into(), format!("/work/{number}").into()),
        |spec, number| spec.request.apps[0].count = Some(number + 1),
        |spec, number| spec.output = Some(muster_model::FilePattern(format!("out.{number}").into())),
    ];
    for vary in variations {
        let mut specs: Vec<_> = (0..101).map(plain).collect();
        for (spec, number) in specs.iter_mut().zip(0..) {
            vary(spec, number);
        }
        let bytes = journal(specs.clone());
        let each = (bytes.len() - journal([specs[0].clone()]).len()) / 100;
        assert!(each < 200, "{each} bytes for each job");
        assert!(specs_in(&bytes) == specs);
    }
}

#[test]
fn a_job_that_is_taken_back_leaves_nothing_that_the_next_refers_to() {
    let mut job_table = JobTable::default();
    let mut records = Vec::new();
    job_table.add_spec(plain(1), 0, None, &mut records);
    job_table.spec(JobId(1), job_table.entry(JobId(1)).unwrap()).unwrap();
    job_table.take_back(&records);
    let other = JobSpec { retries: 1, is_script: true, name: Some("other".into()), ..plain(2) };
    job_table.add_spec(other.clone(), 0, None, &mut Vec::new());
    assert_eq!(job_table.spec(JobId(1), job_table.entry(JobId(1)).unwrap()), Ok(other));
}

#[test]
fn each_element_is_listed_with_its_own_line() {
    let lines = [r#"echo "a", "b""#, "", r"echo \", "echo \u{e9}\t"];
    let mut spec = plain(1);
    spec.commands = Some(Commands { file: "todo".into(), lines: lines.map(Into::into).into(), are_values: false });
    spec.request.resources.queueing.array = Some(Array {
        first_id: muster_model::FIRST_ELEMENT_ID,
        ..Array::new(vec![Span { first: 1, last: 4, step: 1 }], None)
    });
    let (job_table, _) = JobTable::read(&journal([spec])).unwrap();
    let command = |element| job_table.row(RunId { job: JobId(1), element }, job_table.entry(JobId(1)).unwrap()).command;
    assert_eq!([1, 2, 3, 4].map(Some).map(command), lines);
    assert_eq!(command(None), "the commands in todo");
}

#[test]
fn no_value_is_left_for_a_later_default_to_fill_in() {
    let mut stored = Vec::new();
    codec::decode(&journal([plain(1)]), |record| {
        if let Record::Text(text) = record {
            stored.extend(serde_json::from_slice::<Value>(&text).ok());
        }
        Ok(())
    })
    .unwrap();
    let common = stored.iter().map(|text| &text["whole"]).find(|whole| whole.get("request").is_some()).unwrap();
    let mut bare = JobSpec::default();
    bare.request.apps.push(App::default());
    assert_eq!(*common, serde_json::to_value(bare).unwrap());
    assert_eq!(common["settings"]["grace"]["long"], 30);
}

/// Adds `PARENT.NAME KIND` for every field and variant. The generator's own texts all begin with K.
fn collect_names(parent: &str, name: &str, value: &Value, names: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "boolean".into(),
        Value::Number(_) => "number".into(),
        Value::String(word) if word.starts_with(|letter: char| letter.is_ascii_lowercase()) => format!("= {word}"),
        Value::String(_) => "string".into(),
        Value::Array(items) => {
            for item in items.iter() {
                collect_names(parent, &format!("{name}[]"), item, names);
            }
            "list".into()
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                collect_names(name, if key.starts_with('K') { "*" } else { key }, field, names);
            }
            "object".into()
        }
    };
    names.insert(format!("{parent}.{name} {kind}"));
}

/// Stored jobs would be held if a name went, or changed its kind. To rename a field, give it `#[serde(rename)]`.
/// `MUSTER_WRITE_DOCS=1` adds new names to the list, and never removes one.
#[test]
fn every_name_that_has_been_stored_is_still_known() {
    let mut names = BTreeSet::new();
    for seed in 0..1500 {
        collect_names("", "spec", &serde_json::to_value(arbitrary::value::<JobSpec>(seed)).unwrap(), &mut names);
    }
    let pinned: BTreeSet<String> = std::fs::read_to_string(NAMES).unwrap().lines().map(Into::into).collect();
    if std::env::var_os("MUSTER_WRITE_DOCS").is_some() {
        std::fs::write(NAMES, String::from_iter(pinned.union(&names).map(|name| format!("{name}\n")))).unwrap();
    }
    assert!(pinned.len() > 300);
    assert_eq!(Vec::from_iter(pinned.difference(&names)), [""; 0]);
}
