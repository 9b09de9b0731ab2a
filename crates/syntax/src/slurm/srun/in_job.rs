//! srun's flags whose meaning depends on the job around the command.

use super::variables::allocation;
use crate::flags::Takes::{Nothing, One, Optional};
use crate::flags::{Draft, Flag, Section, Values};
use crate::{SyntaxError, pool, values};
use muster_model::hostlist::MAX_HOSTS;
use muster_model::placement::HostSlots;
use muster_model::resources::{DeviceDemand, IMITATED_JOB, NodeCount};
use muster_model::{counted, job_env};

/// What these flags have said. It is judged after the last word.
#[derive(Debug, Default)]
pub(in crate::slurm) struct InJobNotes {
    /// Each with its segment.
    relative: Vec<(usize, u32)>,
    /// A segment has asked for the first component of a heterogeneous job.
    names_group: bool,
}

const LINK: &str = "a link to muster named srun hands such a command to Slurm's";
const QUEUED: &str = "srun starts its job as soon as it can; 'muster submit' and 'muster run --pool' take this";
const PRIVILEGED: &str = "it takes rights that muster does not have";
const UNKNOWN: &str = "muster's clusters have no such thing";
const SPARE_CPUS: &str = "keep CPUs free with --cpu-bind=mask_cpu";

/// A flag that shapes a new job, which muster cannot obey.
macro_rules! of_new_job {
    ($names:expr, $takes:expr, $fix:expr) => {
        Flag::new(
            $names,
            $takes,
            "It shapes a new job, so a step passes over it with a warning; refused elsewhere",
            |d, _| pass_over(d, $names[$names.len() - 1], $fix),
        )
    };
}

pub(super) const IN_JOB: Section = Section {
    title: "Inside a job",
    flags: &[
        Flag::new(
            &["--overlap", "--external-launcher"],
            Nothing,
            "Wait for no other step, and let none wait for this",
            |d, _| {
                super::step(d).overlaps = true;
                Ok(())
            },
        ),
        Flag::new(&["-r", "--relative"], One("N"), "Begin with the job's node N, counted from 0", |d, v| {
            let first = values::number(v.text()?, 0, MAX_HOSTS as u32)?;
            d.slurm.in_job.relative.push((d.request.apps.len(), first));
            Ok(())
        }),
        Flag::new(&["--jobid"], One("ID"), "It must be that of the job around the command", job_id),
        Flag::new(&["--het-group", "--pack-group"], One("0"), "Only a job's first component can be used", |d, v| {
            d.slurm.in_job.names_group = true;
            if v.text()? == "0" { Ok(()) } else { Err(SyntaxError::new("only 0 is supported").help(LINK)) }
        }),
        of_new_job!(&["-b", "--begin"], One("TIME"), QUEUED),
        of_new_job!(&["-d", "--dependency"], One("LIST"), QUEUED),
        of_new_job!(&["-H", "--hold"], Nothing, QUEUED),
        of_new_job!(&["-S", "--core-spec"], One("N"), SPARE_CPUS),
        of_new_job!(&["--thread-spec"], One("N"), SPARE_CPUS),
        of_new_job!(&["--reboot"], Optional("HOW"), PRIVILEGED),
        of_new_job!(&["--delay-boot"], One("MINUTES"), PRIVILEGED),
        of_new_job!(&["--power"], One("FLAGS"), PRIVILEGED),
        of_new_job!(&["--extra"], One("TEXT"), UNKNOWN),
        of_new_job!(&["--segment"], One("N"), UNKNOWN),
        of_new_job!(&["--stepmgr"], Nothing, UNKNOWN),
    ],
};

fn variable(draft: &Draft, name: &str) -> Option<String> {
    draft.process_env.var(name).map(|value| value.to_string_lossy().into())
}

fn job_around(draft: &Draft) -> Option<String> {
    let of_pool =
        pool::enclosing_job(draft.process_env).map(|run| variable(draft, IMITATED_JOB).unwrap_or(run.job.to_string()));
    of_pool.or_else(|| variable(draft, "SLURM_JOB_ID"))
}

fn pass_over(draft: &mut Draft, flag: &str, fix: &str) -> Result<(), SyntaxError> {
    if job_around(draft).is_none() {
        return Err(SyntaxError::new("it is not supported").help(fix));
    }
    draft.request.warnings.push(format!("{flag} shapes a new job, so it has no effect on a step"));
    Ok(())
}

fn job_id(draft: &mut Draft, value: &Values) -> Result<(), SyntaxError> {
    if job_around(draft).as_deref() == Some(value.text()?) {
        return Ok(());
    }
    Err(SyntaxError::new("muster cannot enter another job").help(format!("run the command inside it; {LINK}")))
}

/// The nodes of the pool's job around the command, with their CPUs as their slots.
fn hosts_of_pool_job(draft: &Draft) -> Option<Vec<HostSlots>> {
    let host = |item: &str| {
        let (name, cpus) = item.rsplit_once(':').unwrap_or((item, ""));
        HostSlots { name: name.into(), slots: cpus.parse().ok(), ..HostSlots::default() }
    };
    Some(variable(draft, job_env::JOB_HOSTS)?.split(',').map(host).collect())
}

/// The names of the job's nodes, in its order.
fn nodes_of_job(draft: &Draft) -> Result<Vec<String>, SyntaxError> {
    if let Some(hosts) = hosts_of_pool_job(draft) {
        return Ok(hosts.into_iter().map(|host| host.name).collect());
    }
    let hosts =
        allocation(draft.process_env)?.ok_or("--relative counts among a job's nodes, and there is no job")?.hosts;
    let mut names: Vec<String> = hosts.into_iter().map(|host| host.name).collect();
    let mut seen = std::collections::HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    Ok(names)
}

/// Settles what bears on the choice of nodes, before the job's own counts fill in what is left open.
pub(super) fn choose_nodes(draft: &mut Draft) -> Result<(), SyntaxError> {
    let notes = std::mem::take(&mut draft.slurm.in_job);
    if draft.request.apps.len() > 1 && !notes.names_group && variable(draft, "SLURM_JOB_ID_HET_GROUP_1").is_some() {
        let problem = "in a heterogeneous job each program would run on another component, and muster uses the first";
        return Err(SyntaxError::new(problem).help(LINK));
    }
    for (segment, first) in notes.relative {
        begin_at(draft, segment, first as usize)?;
    }
    (0..draft.request.apps.len()).try_for_each(|segment| count_gpus_by_socket(draft, segment))
}

fn begin_at(draft: &mut Draft, segment: usize, first: usize) -> Result<(), SyntaxError> {
    let all = nodes_of_job(draft)?;
    let Some(app) = draft.request.apps.get_mut(segment) else { return Ok(()) };
    let demand = &mut app.resources.demand;
    if !demand.required.is_empty() || !demand.excluded.is_empty() {
        return Err(SyntaxError::new("--relative excludes -w and -x").help("name all the nodes with -w"));
    }
    let left = all.len().saturating_sub(first) as u32;
    let filled = app.count.map_or(u32::MAX, |tasks| tasks.div_ceil(demand.tasks_per_node.unwrap_or(1)));
    let wanted = demand.nodes.unwrap_or(NodeCount::up_to(filled));
    if wanted.min > left {
        let problem = format!("--relative={first} leaves {} of the job's {}", counted(left, "node"), all.len());
        return Err(SyntaxError::new(format!("{problem}, and the step needs {}", wanted.min)).help("lower it, or -N"));
    }
    let count = wanted.max.min(left);
    demand.required = all[first..][..count as usize].into();
    demand.nodes = Some(NodeCount::exactly(count));
    Ok(())
}

pub(crate) fn count_gpus_by_socket(draft: &mut Draft, segment: usize) -> Result<(), SyntaxError> {
    let Some(notes) = draft.slurm.segments.get_mut(&segment) else { return Ok(()) };
    let per_socket = std::mem::take(&mut notes.gpus_per_socket);
    if per_socket.is_empty() {
        return Ok(());
    } else if job_around(draft).is_some() {
        return pass_over(draft, "--gpus-per-socket", "");
    }
    let demand = &mut draft.request.apps[segment].resources.demand;
    let sockets = demand.min_sockets.ok_or_else(|| {
        SyntaxError::new("--gpus-per-socket needs the number of sockets").help("add --sockets-per-node")
    })?;
    let on_node = |each: DeviceDemand| DeviceDemand { count: each.count.saturating_mul(sockets.into()), ..each };
    demand.devices.extend(per_socket.into_iter().map(on_node));
    Ok(())
}

/// In a pool's batch job, a task has the CPUs of the job's `-c`, unless the job has too few for that.
pub(super) fn inherit_cpus(draft: &mut Draft) {
    let each =
        variable(draft, "SLURM_CPUS_PER_TASK").and_then(|text| text.parse::<u32>().ok()).filter(|&cpus| cpus > 0);
    let (Some(each), Some(hosts), [app]) = (each, hosts_of_pool_job(draft), &mut draft.request.apps[..]) else {
        return;
    };
    let room: u32 = hosts.iter().map(|host| host.slots.unwrap_or(0) / each).sum();
    let demand = &app.resources.demand;
    let tasks =
        app.count.or(demand.tasks_per_node.map(|tasks| tasks.saturating_mul(demand.nodes.map_or(1, |it| it.max))));
    if app.cpus_per_rank.is_none() && demand.cpus_per_gpu.is_none() && tasks.is_none_or(|tasks| tasks <= room) {
        app.cpus_per_rank = Some(each);
        app.count = app.count.or(demand.nodes.filter(|_| tasks.is_none()).map(|nodes| nodes.max));
    }
}

/// With `-c` and no count of tasks, a step has as many as its nodes' CPUs hold.
pub(super) fn fill_cpus(draft: &mut Draft) {
    let of_batch_job = variable(draft, "SLURM_JOB_NUM_NODES").and(hosts_of_pool_job(draft));
    let request = &mut draft.request;
    let ([app], None) = (&mut request.apps[..], &request.resources.cluster) else { return };
    let demand = &app.resources.demand;
    let is_open = app.count.is_none() && demand.tasks_per_node.is_none() && demand.gpus_per_task().is_none();
    let Some(each) = app.cpus_per_rank.filter(|_| is_open && !demand.overcommit) else { return };
    let hosts = of_batch_job
        .as_ref()
        .unwrap_or(&request.placement.hosts)
        .iter()
        .filter(|host| !demand.excluded.contains(&host.name));
    let (named, others): (Vec<_>, Vec<_>) = hosts.partition(|host| demand.required.contains(&host.name));
    let count = demand.nodes.map(|nodes| nodes.max as usize).or(Some(named.len()).filter(|&count| count > 0));
    let used = named.into_iter().chain(others).take(count.unwrap_or(usize::MAX));
    let tasks = used.map(|host| (host.slots.unwrap_or(0) / each).max(1)).fold(0, u32::saturating_add);
    app.count = Some(tasks).filter(|&tasks| tasks > 0);
}
