//! Forgetting some jobs changes nothing about the others, before or after the journal is compacted.

use muster_api::{List, SlurmId};
use muster_model::resources::{Array, JobId, RunId, Span};
use muster_model::{App, JobSpec};
use muster_pool::job_table::JobTable;
use muster_pool::journal::format::{Flags, Record, RunEnd};
use proptest::prelude::*;

/// Its environment is stored as changes to that of an earlier job.
fn spec(number: u32, elements: u32) -> JobSpec {
    let mut spec = JobSpec { folder: "/work".into(), key: Some(format!("key-{number}")), ..JobSpec::default() };
    spec.request.apps.push(App { count: Some(number), ..App::default() });
    spec.request.apps[0].program.argv = vec![format!("only-in-{number}.").into()];
    spec.environment.extend((0..20).map(|at| (format!("V{at}").into(), "x".repeat(50).into())));
    spec.environment.insert("OWN".into(), number.to_string().into());
    let spans = vec![Span { first: 1, last: elements, step: 1 }];
    spec.request.resources.queueing.array = (elements > 0).then(|| Array::new(spans, None));
    spec
}

fn forget(table: &mut JobTable, JobId(job): JobId) {
    let flags = Flags { is_held: false, dropped: Some(Box::new(RunEnd::unneeded(0))) };
    table.apply(Record::Flags { job, flags }).unwrap();
    table.apply(Record::Forget { job }).unwrap();
}

fn compacted(mut table: JobTable) -> JobTable {
    table.drop_unused_texts();
    let mut read = JobTable::default();
    table.records().for_each(|record| read.apply(record).unwrap());
    assert_eq!(read, table);
    read
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]
    #[test]
    fn the_other_jobs_keep_their_specs_keys_and_numbers(jobs in prop::collection::vec((0..4u32, any::<[bool; 2]>()), 1..10)) {
        let (mut whole, mut table) = (JobTable::default(), JobTable::default());
        for (number, &(elements, [is_forgotten, compacts])) in (1..).zip(&jobs) {
            whole.add_spec(spec(number, elements), 0, None, &mut Vec::new());
            let id = table.add_spec(spec(number, elements), 0, None, &mut Vec::new());
            prop_assert_eq!(id, JobId(number));
            if is_forgotten {
                forget(&mut table, id);
            }
            table = if compacts { compacted(table) } else { table };
        }
        let table = compacted(table);
        for (number, &(elements, [is_forgotten, _])) in (1..).zip(&jobs) {
            let id = JobId(number);
            let first = RunId { job: id, element: (elements > 0).then_some(1) };
            let slurm_id = SlurmId { number: whole.slurm_id(first, whole.entry(id).unwrap()), element: None };
            let word = format!("only-in-{number}.");
            let has_word = |record| matches!(record, Record::Text(text) if String::from_utf8_lossy(&text).contains(&word));
            let stored = |table: &JobTable| table.spec(id, table.entry(id).ok()?).ok();
            let listed = table.list(&List { keys: Some(vec![format!("key-{number}")]), ..List::default() }).unwrap();
            prop_assert_eq!(stored(&table), stored(&whole).filter(|_| !is_forgotten));
            prop_assert_eq!(table.find(slurm_id), whole.find(slurm_id).filter(|_| !is_forgotten));
            prop_assert_eq!(table.repeated_job(&spec(number, elements)), Ok((!is_forgotten).then_some(id)));
            prop_assert_eq!((table.records().any(has_word), listed.jobs.is_empty()), (!is_forgotten, is_forgotten));
        }
    }
}

#[test]
fn a_job_that_is_taken_back_frees_its_key() {
    let (mut table, mut records) = (JobTable::default(), Vec::new());
    table.add_spec(spec(1, 0), 0, None, &mut records);
    table.take_back(&records);
    assert_eq!(table.repeated_job(&spec(1, 0)), Ok(None));
}
