//! The keys of `scontrol update JobId=`.

use super::values::{self as slurm_values, memory, node_count, on_node};
use super::{Tense, features, moment, queueing};
use crate::{SyntaxError, values};
use jiff::ZonedDateTime;
use muster_model::JobSpec;
use muster_model::resources::{Memory, Per};
use std::time::Duration;

const KEYS: &str = "Account, ArrayTaskThrottle, Comment, CPUsPerTask, Dependency, ExcNodeList, Features, Gres, JobName, \
    MailType, MailUser, MinMemoryCPU, MinMemoryNode, Nice, NumNodes, NumTasks, Partition, Priority, QOS, ReqNodeList, Requeue, \
    ReservationName, StartTime, TimeLimit and WCKey";

/// What the values are counted from.
pub struct UpdateContext {
    pub now: ZonedDateTime,
    /// In seconds since 1970.
    pub submitted: u64,
}

/// `key` is in lower case. An empty value clears what can be cleared.
pub fn update_job(spec: &mut JobSpec, key: &str, value: &str, context: &UpdateContext) -> Result<(), SyntaxError> {
    apply(spec, key, value, context).map_err(|error| error.within(format!("{key}={value}")))
}

/// The same for a flag of `muster update` that stands for the key.
pub fn update_job_by_flag(
    spec: &mut JobSpec,
    flag: &str,
    key: &str,
    value: &str,
    context: &UpdateContext,
) -> Result<(), SyntaxError> {
    apply(spec, key, value, context).map_err(|error| error.within(format!("{flag} '{value}'")))
}

fn apply(spec: &mut JobSpec, key: &str, value: &str, context: &UpdateContext) -> Result<(), SyntaxError> {
    let given = Some(value).filter(|value| !value.is_empty());
    let text = given.map(String::from);
    let hosts = || given.map_or(Ok(Vec::new()), slurm_values::host_list);
    let limit = &mut spec.request.supervision.time_limit;
    let queueing = &mut spec.request.resources.queueing;
    let app = &mut spec.request.apps[0];
    let demand = &mut app.resources.demand;
    match key {
        "jobname" | "name" => spec.name = text,
        "account" => spec.labels.account = text,
        "comment" => spec.labels.comment = text,
        "mailtype" => spec.labels.mail_type = text,
        "mailuser" => spec.labels.mail_user = text,
        "qos" => spec.labels.qos = text,
        "wckey" => spec.labels.wckey = text,
        "timelimit" | "time" => *limit = changed_limit(*limit, value)?,
        "timelimit+" | "timelimit-" => *limit = changed_limit(*limit, &[&key[key.len() - 1..], value].concat())?,
        "priority" => queueing.priority = slurm_values::priority(value)?,
        "nice" => queueing.priority = value.parse::<i32>().map_err(|_| "expected a whole number")?.saturating_neg(),
        "requeue" => queueing.no_requeue = !values::switch(value)?,
        "reservationname" | "reservation" => queueing.reservation = text,
        "dependency" => {
            queueing.dependencies =
                given.filter(|list| *list != "0").map(queueing::dependencies).transpose()?.unwrap_or_default();
        }
        "starttime" | "eligibletime" => {
            let start = moment(value, &context.now, Tense::Future)?;
            let delay = Duration::from_secs((start.as_second() as u64).saturating_sub(context.submitted));
            queueing.delay = (start > context.now.timestamp()).then_some(delay);
        }
        "arraytaskthrottle" => {
            let array = queueing.array.as_mut().ok_or("the job is no array")?;
            array.throttle = Some(values::number(value, 0, u32::MAX)?).filter(|&most| most > 0);
        }
        "partition" => demand.partition = text,
        "numnodes" => demand.nodes = Some(node_count(value)?),
        "numtasks" => app.count = Some(values::count(value)?),
        "cpuspertask" => app.cpus_per_rank = Some(on_node(value)?),
        "minmemorynode" => demand.memory = Some(Memory::PerNode(memory(value)?)),
        "minmemorycpu" => demand.memory = Some(Memory::PerCpu(memory(value)?)),
        "reqnodelist" | "nodelist" => demand.required = hosts()?,
        "excnodelist" => demand.excluded = hosts()?,
        "features" => demand.features = given.map(features::parse).transpose()?,
        "gres" => {
            let devices =
                value.split(',').filter(|item| !item.is_empty()).map(|item| slurm_values::device(item, Per::Node));
            demand.devices = devices.collect::<Result<_, _>>()?;
            spec.request.placement.gpus.is_selected |= !demand.devices.is_empty();
        }
        _ => return Err(SyntaxError::new("muster cannot update that").help(format!("the keys are {KEYS}"))),
    }
    Ok(())
}

/// A sign makes the value a change to the limit.
fn changed_limit(limit: Option<Duration>, value: &str) -> Result<Option<Duration>, SyntaxError> {
    let Some(change) = value.strip_prefix(['+', '-']).filter(|_| value != "-1") else {
        return values::time_limit(value);
    };
    let change = values::time_limit(change)?.unwrap_or_default();
    let limit = limit.ok_or("the job has no time limit to change")?;
    let changed = if value.starts_with('+') { limit.checked_add(change) } else { limit.checked_sub(change) };
    changed.filter(|changed| !changed.is_zero()).map(Some).ok_or_else(|| "no time would be left".into())
}
