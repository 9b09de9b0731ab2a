//! The flags that say what a job needs.

use super::values::{self as slurm_values, node_count, node_number, on_node};
use super::{features, host_file, segment};
use crate::flags::{Draft, Flag, Section, Takes, Values};
use crate::{SyntaxError, values};
use muster_model::resources::{Demand, DeviceDemand, Megabytes, Memory, Per};

/// A flag that sets one field of the segment's demand.
macro_rules! demand_flag {
    ($names:expr, $field:ident, $help:expr) => {
        Flag::new($names, Takes::Nothing, $help, |d, _| {
            demand(d).$field = true;
            Ok(())
        })
    };
    ($names:expr, $value:expr, $field:ident = $read:expr, $help:expr) => {
        Flag::new($names, Takes::One($value), $help, |d, v| {
            demand(d).$field = Some($read(v.text()?)?);
            Ok(())
        })
    };
}

/// The flags that `muster run` shares with srun.
pub const RUN_RESOURCES: Section = Section {
    title: "Resources, for the program that follows",
    flags: &[
        demand_flag!(
            &["-N", "--nodes"],
            "MIN[-MAX]",
            nodes = node_count,
            "Number of nodes; of a range, as many as can be had"
        ),
        Flag::new(
            &["--preferred-nodes"],
            Takes::One("N"),
            "Of a range, take more than N nodes only if needed",
            |d, v| {
                segment(d).preferred_nodes = Some(node_number(v.text()?)?);
                Ok(())
            },
        ),
        Flag::new(&["--use-min-nodes"], Takes::Nothing, "Of a range, take as few nodes as will do", |d, _| {
            segment(d).preferred_nodes = Some(1);
            Ok(())
        }),
        Flag::new(
            &["-w", "--nodelist"],
            Takes::One("NODES"),
            "Nodes that must be used, as in n[1-4],head; a value with a slash is a file of names",
            |d, v| {
                demand(d).required = d.mention(host_file::list_or_file(v.text()?, d.process_env)?)?;
                Ok(())
            },
        ),
        Flag::new(&["-x", "--exclude"], Takes::One("NODES"), "Nodes that must not be used", |d, v| {
            if v.text()?.contains('=') || d.process_env.var(v.text()?).is_some() {
                return Err(SyntaxError::new("-x excludes nodes here")
                    .help("set a variable with --env, or with --export under srun"));
            }
            demand(d).excluded = d.mention(host_file::list_or_file(v.text()?, d.process_env)?)?;
            Ok(())
        }),
        demand_flag!(
            &["-p", "--partition"],
            "NAME",
            partition = partition,
            "The partition of the cluster file; where there is none, any name will do"
        ),
        demand_flag!(
            &["-C", "--constraint"],
            "FEATURES",
            features = features::parse,
            "Features that the nodes must have: a&b, a|b, parentheses, and [a|b] for the same one on all"
        ),
        demand_flag!(
            &["--ntasks-per-node", "--tasks-per-node"],
            "N",
            tasks_per_node = values::count,
            "Ranks on each node; with -n, the most"
        ),
        demand_flag!(&["--ntasks-per-socket"], "N", tasks_per_socket = on_node, "The most ranks on one socket"),
        demand_flag!(&["--ntasks-per-core"], "N", tasks_per_core = on_node, "The most ranks on one core"),
        demand_flag!(&["--threads-per-core"], "N", threads_per_core = on_node, "Use this many of each core's threads"),
        Flag::new(
            &["--hint"],
            Takes::One("HINT"),
            "nomultithread, compute_bound and memory_bound use one thread of each core; multithread uses all",
            hint,
        ),
        demand_flag!(&["--mincpus"], "N", min_cpus_per_node = on_node, "The fewest CPUs on each node"),
        demand_flag!(&["--sockets-per-node"], "N", min_sockets = on_node, "Only nodes with at least N sockets"),
        demand_flag!(
            &["--cores-per-socket"],
            "N",
            min_cores_per_socket = on_node,
            "Only nodes with at least N cores in a socket"
        ),
        Flag::new(
            &["--mem"],
            Takes::One("SIZE"),
            "Memory on each node, in MB or with K, M, G or T; 0 is all",
            |d, v| memory(d, v, "--mem", Memory::PerNode),
        ),
        Flag::new(&["--mem-per-cpu"], Takes::One("SIZE"), "Memory for each CPU", |d, v| {
            memory(d, v, "--mem-per-cpu", Memory::PerCpu)
        }),
        Flag::new(&["--mem-per-gpu"], Takes::One("SIZE"), "Memory for each GPU", |d, v| {
            memory(d, v, "--mem-per-gpu", Memory::PerGpu)
        }),
        Flag::new(
            &["--gres"],
            Takes::One("LIST"),
            "Devices on each node, as in gpu:a100:2,nic; none clears them",
            gres,
        ),
        Flag::new(&["-G", "--gpus"], Takes::One("[TYPE:]N"), "GPUs on all nodes together", |d, v| gpus(d, v, Per::Job)),
        Flag::new(&["--gpus-per-node"], Takes::One("[TYPE:]N"), "GPUs on each node", |d, v| gpus(d, v, Per::Node)),
        Flag::new(&["--gpus-per-task"], Takes::One("[TYPE:]N"), "GPUs for each rank, which sees only those", |d, v| {
            gpus(d, v, Per::Task)
        }),
        Flag::new(&["--tres-per-task"], Takes::One("LIST"), "For each rank, as in cpu=2,gres/shard=1", per_task),
        Flag::new(&["--ntasks-per-gpu"], Takes::One("N"), "Ranks that share each GPU", |d, v| {
            segment(d).tasks_per_gpu = Some(on_node(v.text()?)?);
            Ok(())
        }),
        demand_flag!(&["--cpus-per-gpu"], "N", cpus_per_gpu = on_node, "CPUs for each GPU"),
        Flag::new(
            &["--gres-flags"],
            Takes::One("LIST"),
            "enforce-binding or disable-binding; one-task-per-sharing or multiple-tasks-per-sharing",
            gres_flags,
        ),
        Flag::new(&["--exclusive"], Takes::Optional(""), "Take whole nodes", |d, v| {
            // `user` and `mcs` only keep other users away, and muster serves one.
            match if v.is_empty() { "exclusive" } else { v.text()? } {
                "exclusive" | "" => demand(d).exclusive = true,
                "user" | "mcs" | "oversubscribe" => demand(d).exclusive = false,
                _ => return Err("expected no value, user or mcs".into()),
            }
            Ok(())
        }),
        demand_flag!(&["-O", "--overcommit"], overcommit, "Take one CPU on each node, however many ranks run there"),
        demand_flag!(&["--contiguous"], contiguous, "Only nodes that are neighbours in the cluster file"),
        demand_flag!(&["--spread-job"], spread, "Use as many nodes as can be had, evenly"),
        demand_flag!(
            &["--switches"],
            "N",
            max_switches = switches,
            "The most leaf switches that the nodes may hang on"
        ),
        Flag::new(
            &["-m", "--distribution"],
            Takes::One("HOW"),
            "Ranks over nodes: block, cyclic, plane=N or arbitrary; then over sockets: :block, :cyclic or :fcyclic; then ,Pack or ,NoPack",
            |d, v| {
                segment(d).names_distribution = true;
                let plane_size = d.process_env.var("SLURM_DIST_PLANESIZE");
                slurm_values::distribution(&mut d.app, v.text()?, plane_size.as_ref().and_then(|size| size.to_str()))
            },
        ),
        Flag::new(
            &["--multi-prog"],
            Takes::Nothing,
            "PROGRAM is a file that says which ranks run what; ARGS are added to each command",
            |d, _| {
                segment(d).multi_prog = true;
                Ok(())
            },
        ),
    ],
};

fn demand<'d>(draft: &'d mut Draft) -> &'d mut Demand {
    &mut draft.app.resources.demand
}

fn partition(name: &str) -> Result<String, SyntaxError> {
    if name.is_empty() { Err("expected a name".into()) } else { Ok(name.into()) }
}

fn hint(draft: &mut Draft, value: &Values) -> Result<(), SyntaxError> {
    for hint in value.text()?.to_ascii_lowercase().split(',') {
        demand(draft).threads_per_core = match hint {
            "nomultithread" | "compute_bound" | "memory_bound" => Some(1),
            "multithread" => None,
            _ => return Err("expected nomultithread, multithread, compute_bound or memory_bound".into()),
        };
    }
    Ok(())
}

fn memory(
    draft: &mut Draft,
    value: &Values,
    flag: &'static str,
    per: fn(Megabytes) -> Memory,
) -> Result<(), SyntaxError> {
    let size = slurm_values::memory(value.text()?)?;
    segment(draft).memory_flags.insert(flag);
    demand(draft).memory = Some(if size == 0 { Memory::All } else { per(size) });
    Ok(())
}

/// A later flag replaces what an earlier one said about the same resources.
fn ask_for(draft: &mut Draft, new: Vec<DeviceDemand>) {
    let devices = &mut demand(draft).devices;
    devices.retain(|old| !new.iter().any(|new| (&new.name, new.per) == (&old.name, old.per)));
    devices.extend(new.into_iter().filter(|device| device.count > 0));
}

fn gres(draft: &mut Draft, value: &Values) -> Result<(), SyntaxError> {
    match value.text()? {
        none if none.eq_ignore_ascii_case("none") => demand(draft).devices.clear(),
        list => {
            ask_for(draft, list.split(',').map(|item| slurm_values::device(item, Per::Node)).collect::<Result<_, _>>()?)
        }
    }
    Ok(())
}

fn gpus(draft: &mut Draft, value: &Values, per: Per) -> Result<(), SyntaxError> {
    ask_for(draft, slurm_values::gpus(value.text()?, per)?);
    Ok(())
}

fn per_task(draft: &mut Draft, value: &Values) -> Result<(), SyntaxError> {
    let mut devices = Vec::new();
    for item in value.text()?.split(',') {
        match item.split_once([':', '=']) {
            Some(("cpu", count)) => draft.app.cpus_per_rank = Some(on_node(count)?),
            _ => devices.push(slurm_values::device(item, Per::Task)?),
        }
    }
    ask_for(draft, devices);
    Ok(())
}

fn gres_flags(draft: &mut Draft, value: &Values) -> Result<(), SyntaxError> {
    for flag in value.text()?.to_ascii_lowercase().split(',') {
        match flag {
            "enforce-binding" | "disable-binding" => demand(draft).enforce_binding = Some(flag == "enforce-binding"),
            "one-task-per-sharing" => demand(draft).one_task_per_device = Some(true),
            "multiple-tasks-per-sharing" => demand(draft).one_task_per_device = Some(false),
            _ => {
                return Err(
                    "expected enforce-binding, disable-binding, one-task-per-sharing or multiple-tasks-per-sharing"
                        .into(),
                );
            }
        }
    }
    Ok(())
}

fn switches(text: &str) -> Result<u32, SyntaxError> {
    match text.split_once('@') {
        Some((count, _)) => {
            Err(SyntaxError::new("the limit holds however long the job waits").help(format!("write {count}")))
        }
        None => node_number(text),
    }
}
