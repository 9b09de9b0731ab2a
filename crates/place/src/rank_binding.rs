//! The last step: each process's binding, with its memory and variables, and the plan that holds them.

use crate::Refusal;
use crate::hosts::JobHosts;
use crate::process::{MappedJob, MappedProcess, Sets};
use foldhash::{HashMap, HashMapExt};
use muster_model::placement::{DefaultBinding, Mapping, MemoryBinding, MemoryMode, Merge, Pin, Threads};
use muster_model::{
    App, AppId, EnvChange, Inventory, Level, MemoryPolicy, NodeId, Plan, PlanBuilder, RankBinding, Request, counted,
};
use std::collections::hash_map::Entry;

pub fn plan(
    mut job: MappedJob,
    request: &Request,
    job_hosts: &JobHosts,
    inventory: &Inventory,
) -> Result<Plan, Refusal> {
    let copies = request.placement.merge.map(|merge| self::merge(&mut job, merge)).unwrap_or_default();
    let MappedJob { processes, sets, mut warnings } = job;
    let mut builder = PlanBuilder::default();
    let mut known = HashMap::new();
    let mut crowded = None;
    let like = first_alike(&request.apps);
    let memory_turns = request.placement.memory.as_ref().map_or(0, |memory| memory.nodes_by_rank.len());
    let mut local_ranks = vec![0; job_hosts.hosts.len()];
    for (rank, process) in processes.into_iter().enumerate() {
        let memory_turn = local_ranks[process.host.index()] % memory_turns.max(1);
        local_ranks[process.host.index()] += 1;
        let copies = copies.get(rank).copied();
        let listed_memory = listed_memory(request, rank);
        let alike = MappedProcess { host: NodeId(0), app: like[process.app.index()], object: 0, ..process };
        let shape = job_hosts.hosts[process.host.index()].shape;
        let id = match known.entry((shape, alike, copies, listed_memory, memory_turn)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let mut rank_binding = rank_binding(&process, &sets, request, job_hosts);
                rank_binding.memory = match &request.placement.memory {
                    Some(asked) => Some(memory(asked, memory_turn, &rank_binding, process.host.index(), job_hosts)?),
                    None => listed_memory.cloned(),
                };
                rank_binding.env.extend(copies.map(|copies| EnvChange::set("MPICH_NP", copies.to_string())));
                crowded = crowded.or_else(|| thread_warning(rank, &process, &rank_binding, request, job_hosts));
                *new.insert(builder.rank_binding(rank_binding))
            }
        };
        builder.push(process.host, process.app, id);
    }
    warnings.extend(crowded);
    let mut plan = builder.finish(request.apps.iter().map(|app| app.program.clone()).collect(), inventory);
    for (planned, host) in plan.hosts.iter_mut().zip(&job_hosts.hosts) {
        planned.slots = host.slots;
        planned.max_slots = host.max_slots;
    }
    Ok(Plan { warnings, ..plan })
}

/// For each program, the first whose ranks get the same bindings from the same CPUs.
fn first_alike(apps: &[App]) -> Vec<AppId> {
    let mut known = HashMap::new();
    let needs = |app: &App| (app.cpus_per_rank, app.placement.threads.as_ref().map(|it| (it.count, it.is_argument())));
    (0..).map(AppId).zip(apps).map(|(id, app)| *known.entry(needs(app)).or_insert(id)).collect()
}

fn rank_binding(process: &MappedProcess, sets: &Sets, request: &Request, job_hosts: &JobHosts) -> RankBinding {
    let host = process.host.index();
    let placement = &request.placement;
    let mut rank_binding = RankBinding { cpus: process.cpus.map(|cpus| sets[cpus].clone()), ..RankBinding::default() };
    let app = &request.apps[process.app.index()];
    let asked = app.cpus_per_rank.filter(|_| placement.default_binding == DefaultBinding::Shares);
    // A program that has been told its threads some other way may refuse a variable that disagrees.
    let is_told = app.placement.threads.as_ref().is_some_and(Threads::is_argument);
    let threads = process.share.map(u32::from).or(asked).filter(|_| !is_told);
    rank_binding.env.extend(threads.map(|threads| EnvChange::default("OMP_NUM_THREADS", threads.to_string())));
    if let Some(gpus) = process.gpus {
        let devices = &job_hosts.shape_of(host).gpus;
        rank_binding.gpus = devices.indexes(&sets[gpus]);
        rank_binding.env.extend(devices.env(&sets[gpus], placement.gpus.reachable));
    }
    rank_binding
}

fn memory(
    binding: &MemoryBinding,
    turn: usize,
    rank_binding: &RankBinding,
    host: usize,
    job_hosts: &JobHosts,
) -> Result<MemoryPolicy, Refusal> {
    let shape = job_hosts.shape_of(host);
    let cpus = rank_binding.cpus.as_ref().unwrap_or(&shape.whole.threads);
    let present = shape.topology.memory_nodes();
    let local = shape.topology.objects(Level::Numa).iter().filter(|numa| numa.cpus.intersects(cpus));
    let listed = binding.nodes_by_rank.get(turn).or(binding.nodes.as_ref());
    let nodes = listed.cloned().unwrap_or_else(|| local.filter_map(|numa| numa.os_index).collect());
    if !nodes.is_subset(present) {
        return Err(Refusal::NoSuchMemory { host: job_hosts.name_of(host), asked: nodes, present: present.clone() });
    }
    Ok(match binding.mode {
        MemoryMode::Bind => MemoryPolicy::Bind(nodes),
        MemoryMode::Prefer => MemoryPolicy::Prefer(nodes),
        MemoryMode::Interleave => MemoryPolicy::Interleave(nodes),
    })
}

fn listed_memory(request: &Request, rank: usize) -> Option<&MemoryPolicy> {
    let Some(Mapping::Listed(list)) = &request.placement.mapping else { return None };
    let Some(Pin::Os { memory, .. }) = &list.lines.get(rank)?.pin else { return None };
    memory.as_ref()
}

fn thread_warning(
    rank: usize,
    process: &MappedProcess,
    rank_binding: &RankBinding,
    request: &Request,
    job_hosts: &JobHosts,
) -> Option<String> {
    let app = &request.apps[process.app.index()];
    let cpus = rank_binding.cpus.as_ref().unwrap_or(&job_hosts.shape_of(process.host.index()).whole.threads).len();
    let (threads, source) = match &app.placement.threads {
        Some(threads) => (threads.count, &*threads.source),
        None => (app.cpus_per_rank?, "its CPUs per rank"),
    };
    let fix = match rank_binding.cpus {
        Some(_) if request.placement.default_binding == DefaultBinding::Shares => {
            format!("give it more with -c {threads}, or add --bind-to none")
        }
        Some(_) => format!("give it more with --map-by slot:PE={threads}, or add --bind-to none"),
        None => "that is all that its host allows, so use fewer threads".into(),
    };
    (threads > cpus)
        .then(|| format!("rank {rank} has {} for {threads} threads ({source}); {fix}", counted(cpus, "CPU")))
}

/// Leaves one process for each program on each host, with the CPUs and GPUs of all. Says how many each stands for.
fn merge(job: &mut MappedJob, merge: Merge) -> Vec<u32> {
    let mut merged = Vec::<MappedProcess>::new();
    let mut copies = Vec::new();
    let mut positions = HashMap::new();
    for process in &job.processes {
        let position = *positions.entry((process.host, process.app)).or_insert(merged.len());
        if position == merged.len() {
            merged.push(*process);
            copies.push(0);
        }
        let mut unite = |a: Option<_>, b| a.zip(b).map(|(a, b)| job.sets.id(&job.sets[a].union(&job.sets[b])));
        let whole = &mut merged[position];
        whole.cpus = unite(whole.cpus, process.cpus);
        whole.gpus = unite(whole.gpus, process.gpus);
        copies[position] += 1;
    }
    if merge == Merge::FirstOnly && merged.len() > 1 {
        let kept = copies[0];
        let all = job.processes.len();
        let why = "shared memory joins only one program on one host";
        job.warnings.push(format!("{why}, so only the first {kept} of {all} ranks start"));
        merged.truncate(1);
    }
    job.processes = merged;
    copies
}
