//! The Standard Workload Format: 18 numbers for each job, of which -1 means unknown.

use super::{SharedDemands, Workload, WorkloadJob, seconds};
use crate::{Line, Source, SyntaxError};
use muster_model::resources::{After, Demand, JobDemand, JobId, Memory};
use std::collections::HashMap;

const FIELDS: usize = 18;
const NUMBER: usize = 0;
const SUBMITTED: usize = 1;
const RUN_TIME: usize = 3;
const PROCESSORS: usize = 4;
const ASKED_PROCESSORS: usize = 7;
const ASKED_TIME: usize = 8;
const ASKED_KILOBYTES_EACH: usize = 9;
const STATUS: usize = 10;
const PRECEDING_JOB: usize = 16;

pub(super) fn read(source: &Source) -> Result<Workload, SyntaxError> {
    let mut jobs = Vec::new();
    let mut shared = SharedDemands::default();
    let mut ids = HashMap::new();
    for line in source.lines().filter(|line| !line.text.trim().is_empty() && !line.text.trim_start().starts_with(';')) {
        let fields = fields(&line)?;
        let known = |field: usize| Some(fields[field]).filter(|&value| value > 0.0);
        // These statuses mark the parts of a job that has a line of its own.
        if (2.0..=4.0).contains(&fields[STATUS]) {
            continue;
        }
        let time = |value: f64| seconds(value).map_err(|error| line.blame(line.text, error));
        let runtime = time(fields[RUN_TIME].max(0.0))?;
        let spec = match known(ASKED_PROCESSORS).or(known(PROCESSORS)) {
            Some(processors) if fields[RUN_TIME] >= 0.0 => {
                let memory = known(ASKED_KILOBYTES_EACH)
                    .map_or(Memory::NONE, |each| Memory::PerCpu((each / 1024.0).ceil() as u64));
                let demand =
                    Demand { tasks: Some(processors.ceil() as u32), memory: Some(memory), ..Demand::default() };
                // The recorded machine let the job run this long, whatever it had asked for.
                let time_limit = Some(time(known(ASKED_TIME).unwrap_or(1.0))?.max(runtime));
                let mut spec = JobDemand { components: [demand].into(), time_limit, ..JobDemand::default() };
                let preceding = known(PRECEDING_JOB).and_then(|number| ids.get(&(number as u64)));
                spec.queueing.dependencies.on.extend(preceding.map(|&id| (After::End, id)));
                ids.insert(fields[NUMBER] as u64, JobId(jobs.len() as u32 + 1));
                Ok(shared.share(spec))
            }
            _ => Err("the trace lacks its processors or its run time".into()),
        };
        let at = time(fields[SUBMITTED].max(0.0))?;
        let fails = fields[STATUS] == 0.0;
        jobs.push(WorkloadJob {
            line: line.number as u32,
            at,
            startup: Default::default(),
            runtime,
            fails,
            spec,
            request: None,
        });
    }
    Ok(Workload { jobs, happenings: Vec::new() })
}

fn fields(line: &Line) -> Result<[f64; FIELDS], SyntaxError> {
    let number = |word: &str| {
        word.parse().ok().filter(|it: &f64| it.is_finite()).ok_or_else(|| line.blame(word, "expected a number"))
    };
    let fields: Vec<f64> = line.text.split_whitespace().map(number).collect::<Result<_, _>>()?;
    let miscounted = |fields: Vec<f64>| {
        line.blame(line.text, format!("a job of a trace has {FIELDS} numbers, and this has {}", fields.len()))
    };
    fields.try_into().map_err(miscounted)
}
