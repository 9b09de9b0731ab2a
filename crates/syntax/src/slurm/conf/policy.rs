//! The keys that say how resources are handed out.

use super::records::{ConfLine, last};
use crate::slurm::values::memory;
use crate::{SyntaxError, values};
use muster_model::resources::{Gang, Megabytes, Memory, Parameters, Policy, Preemption, SelectorKind, Unit};
use std::time::Duration;

/// The most jobs that may take turns on one CPU.
const DEEPEST_GANG: u32 = 64;

pub(super) fn read(records: &[ConfLine]) -> Result<Policy, SyntaxError> {
    let mut policy = Policy { parameters: Parameters::default(), ..Policy::default() };
    if let Some(pair) = last(records, "SelectType") {
        policy.selector = pair.read(|text| match text.to_ascii_lowercase().trim_start_matches("select/") {
            "linear" => Ok(SelectorKind::Linear),
            "cons_tres" | "cons_res" => Ok(SelectorKind::ConsTres),
            _ => Err("expected select/cons_tres or select/linear".into()),
        })?;
    }
    if let Some(pair) = last(records, "SelectTypeParameters") {
        policy.parameters = pair.read(|text| Ok(text.parse()?))?;
        if policy.selector == SelectorKind::Linear {
            let fix = "use select/cons_tres, or leave that parameter out";
            policy.check().map_err(|problem| pair.blame(SyntaxError::new(problem).help(fix)))?;
        }
    }
    if policy.selector == SelectorKind::ConsTres && !policy.parameters.memory {
        policy.parameters.unit.get_or_insert(Unit::Core);
    }

    type MakeMemory = fn(Megabytes) -> Memory;
    for (key, per) in [("DefMemPerNode", Memory::PerNode as MakeMemory), ("DefMemPerCPU", Memory::PerCpu)] {
        let is_given = |value: &str| !value.eq_ignore_ascii_case("unlimited") && value != "0";
        if let Some(pair) = last(records, key).filter(|pair| is_given(&pair.value)) {
            policy.default_memory = per(pair.read(memory)?);
        }
    }
    read_backfill(&mut policy, records)?;
    read_preemption(&mut policy, records)?;
    Ok(policy)
}

fn read_backfill(policy: &mut Policy, records: &[ConfLine]) -> Result<(), SyntaxError> {
    if let Some(pair) = last(records, "SchedulerParameters") {
        for depth in pair.value.to_ascii_lowercase().split(',').filter_map(|item| item.strip_prefix("bf_max_job_test="))
        {
            policy.backfill_depth = pair.read(|_| values::number(depth, 0, 1_000_000))?;
        }
    }
    if let Some(pair) = last(records, "SchedulerType") {
        match pair.value.to_ascii_lowercase().trim_start_matches("sched/") {
            "builtin" => policy.backfill_depth = 0,
            "backfill" => {}
            _ => return Err(pair.blame("expected sched/backfill or sched/builtin")),
        }
    }
    Ok(())
}

fn read_preemption(policy: &mut Policy, records: &[ConfLine]) -> Result<(), SyntaxError> {
    let Some(pair) = last(records, "PreemptMode") else { return Ok(()) };
    for mode in pair.value.to_ascii_lowercase().split(',') {
        match mode {
            "off" => policy.preemption = None,
            "suspend" => policy.preemption = Some(Preemption::Suspend),
            "requeue" => policy.preemption = Some(Preemption::Requeue),
            "cancel" => policy.preemption = Some(Preemption::Cancel),
            "gang" => policy.gang = Some(Gang::default()),
            _ => return Err(pair.blame("expected OFF, SUSPEND, REQUEUE or CANCEL, and GANG beside or instead")),
        }
    }
    let Some(gang) = &mut policy.gang else { return Ok(()) };
    if let Some(pair) = last(records, "SchedulerTimeSlice") {
        gang.slice = Duration::from_secs(pair.read(|text| values::number(text, 1, 65_533))?.into());
    }
    for pair in records.iter().filter_map(|record| record.get("OverSubscribe")) {
        if let Some((_, depth)) = pair.value.split_once(':') {
            gang.depth = pair.read(|_| values::number(depth, 1, DEEPEST_GANG))?;
        }
    }
    policy.gang.take_if(|gang| gang.depth == 1);
    Ok(())
}
