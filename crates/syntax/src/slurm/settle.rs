//! Makes the resource flags of one segment agree with each other.

use super::Segment;
use crate::SyntaxError;
use crate::flags::Draft;
use muster_model::resources::{DeviceDemand, GPU, GpuBind, NodeCount, Per};
use muster_model::{App, MAX_RANKS, counted};
use std::collections::HashSet;

pub(super) fn all(draft: &mut Draft) -> Result<(), SyntaxError> {
    for (number, app) in draft.request.apps.iter_mut().enumerate() {
        let segment = draft.slurm.segments.remove(&number).unwrap_or_default();
        if let [first, second, ..] = Vec::from_iter(&segment.memory_flags)[..] {
            return Err(SyntaxError::new(format!("{first} and {second} exclude each other")).help("keep one"));
        }
        if app.resources.demand.arbitrary {
            list_tasks(app)?
        } else {
            settle_nodes(app, &segment, &mut draft.request.warnings)?
        }
        settle_gpus(app, segment.tasks_per_gpu)?;
        let names_gpus = app.resources.demand.devices.iter().any(|device| device.name == GPU);
        draft.request.placement.gpus.is_selected |= names_gpus || app.resources.layout.gpu_bind.is_some();
    }
    Ok(())
}

fn list_tasks(app: &mut App) -> Result<(), SyntaxError> {
    let listed = &mut app.resources.demand.required;
    let entries = listed.len() as u32;
    if entries == 0 {
        return Err(SyntaxError::new("an arbitrary distribution needs a node for each rank").help("list them in -w"));
    }
    let tasks = *app.count.get_or_insert(entries);
    if tasks > entries {
        let problem = format!("there are {tasks} ranks, but the list of nodes ends after {entries}");
        return Err(SyntaxError::new(problem).help("name a node for each rank, or write name*count in a file"));
    }
    listed.truncate(tasks as usize);
    Ok(())
}

fn settle_nodes(app: &mut App, segment: &Segment, warnings: &mut Vec<String>) -> Result<(), SyntaxError> {
    let demand = &mut app.resources.demand;
    let mut seen = HashSet::new();
    demand.required.retain(|name| seen.insert(name.clone()));
    let tasks = app.count.unwrap_or(u32::MAX);
    let least = demand.nodes.map_or(0, |nodes| nodes.min);
    if tasks < least.max(demand.required.len() as u32) {
        let asked = least.max(demand.required.len() as u32);
        warnings.push(format!("{} cannot use {asked} nodes, so the job takes {tasks}", counted(tasks, "rank")));
        demand
            .required
            .sort_by_cached_key(|name| (name.trim_end_matches(char::is_numeric).to_owned(), name.len(), name.clone()));
        demand.required.truncate(tasks as usize);
        demand.nodes = Some(NodeCount::exactly(tasks));
    }
    match (&mut demand.nodes, segment.preferred_nodes) {
        (Some(nodes), Some(preferred)) => nodes.preferred = preferred.clamp(nodes.min, nodes.max),
        (None, Some(2..)) => return Err(SyntaxError::new("--preferred-nodes needs a range").help("add -N MIN-MAX")),
        _ => {}
    }
    Ok(())
}

fn settle_gpus(app: &mut App, tasks_per_gpu: Option<u32>) -> Result<(), SyntaxError> {
    if app.cpus_per_rank.is_some() && app.resources.demand.cpus_per_gpu.is_some() {
        return Err(SyntaxError::new("--cpus-per-task and --cpus-per-gpu exclude each other").help("keep one"));
    }
    total_gpus(app)?;
    let Some(each) = tasks_per_gpu else { return Ok(()) };
    let demand = &mut app.resources.demand;
    let tasks_for = |gpus: u64| {
        let tasks = gpus.checked_mul(each.into()).filter(|&tasks| tasks <= MAX_RANKS.into());
        tasks
            .map(|tasks| tasks as u32)
            .ok_or_else(|| format!("that is more than {MAX_RANKS} ranks, which is the limit"))
    };
    match (demand.devices.iter().find(|device| device.name == GPU).map(|it| (it.per, it.count)), app.count) {
        (Some((Per::Task, _)), _) => return Err("--ntasks-per-gpu and --gpus-per-task exclude each other".into()),
        (Some((Per::Job, gpus)), None) => app.count = Some(tasks_for(gpus)?),
        (Some((Per::Node, gpus)), None) => demand.tasks_per_node = Some(tasks_for(gpus)?),
        (Some(_), Some(_)) => {}
        (None, Some(tasks)) => {
            demand.devices.push(DeviceDemand {
                name: GPU.into(),
                model: None,
                count: tasks.div_ceil(each).into(),
                per: Per::Job,
            });
        }
        (None, None) => return Err(SyntaxError::new("--ntasks-per-gpu needs a count").help("add -n or --gpus")),
    }
    app.resources.layout.gpu_bind.get_or_insert(GpuBind::Single(each));
    Ok(())
}

/// `--gpus` beside a count for each node or rank says how many of those there are, and asks for no further GPUs.
fn total_gpus(app: &mut App) -> Result<(), SyntaxError> {
    let demand = &mut app.resources.demand;
    let count =
        |per| demand.devices.iter().filter(|it| it.name == GPU && it.per == per).map(|it| it.count).sum::<u64>();
    let total = count(Per::Job);
    let on_node = count(Per::Node);
    let for_task = count(Per::Task);
    let divide = |gpus: u64, each: u64, stated: Option<u32>, what: &str| {
        let quotient = u32::try_from(gpus / each).ok().filter(|&it| it <= MAX_RANKS && gpus.is_multiple_of(each));
        let agreed = quotient.filter(|&quotient| stated.is_none_or(|stated| stated == quotient));
        agreed.ok_or_else(|| {
            SyntaxError::new(format!("{gpus} GPUs do not make {each} for each {what}")).help("leave one count out")
        })
    };
    if total > 0 && on_node > 0 {
        let stated = demand.nodes.filter(|nodes| nodes.min == nodes.max).map(|nodes| nodes.min);
        demand.nodes = Some(NodeCount::exactly(divide(total, on_node, stated, "node")?));
    }
    if total > 0 && for_task > 0 {
        app.count = Some(divide(total, for_task, app.count, "rank")?);
    }
    if on_node > 0 && for_task > 0 {
        demand.tasks_per_node = Some(divide(on_node, for_task, demand.tasks_per_node, "rank of a node")?);
    }
    let finest = [(for_task, Per::Task), (on_node, Per::Node)].into_iter().find(|(count, _)| *count > 0);
    demand.devices.retain(|device| device.name != GPU || finest.is_none_or(|(_, per)| per == device.per));
    Ok(())
}
