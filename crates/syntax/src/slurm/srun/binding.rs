//! What tasks are bound to.

use crate::flags::{Draft, Flag, Section, Takes, Values};
use crate::slurm::values::on_node;
use crate::{SyntaxError, values};
use muster_model::resources::{CpuBind, GpuBind, MemoryBind};
use muster_model::{CpuSet, Level, MAX_CPUS};

pub(super) const BINDING: Section = Section {
    title: "Binding, for the program that follows",
    flags: &[
        Flag::new(
            &["--cpu-bind", "--cpu_bind"],
            Takes::One("HOW"),
            "none, threads, cores, sockets, ldoms, rank, rank_ldom, or map_cpu, mask_cpu, map_ldom or mask_ldom with :LIST; verbose, before it shows the plan",
            cpu_bind,
        ),
        Flag::new(
            &["--gpu-bind"],
            Takes::One("HOW"),
            "none, closest, single:TASKS, per_task:GPUS, map_gpu:LIST or mask_gpu:LIST",
            |d, v| gpu_bind(d, v.text()?),
        ),
        Flag::new(&["--tres-bind"], Takes::One("gres/gpu:HOW"), "The same as --gpu-bind=HOW", |d, v| {
            let text = v.text()?.trim_start_matches("gres/").trim_start_matches("gres:");
            gpu_bind(d, text.strip_prefix("gpu:").ok_or("only gres/gpu can be bound")?)
        }),
        Flag::new(&["--accel-bind"], Takes::One("g[v]"), "g is --gpu-bind=closest, and v shows the plan", |d, v| {
            v.text()?.chars().try_for_each(|letter| match letter {
                'g' => gpu_bind(d, "closest"),
                'v' => gpu_bind(d, "verbose"),
                _ => Err("expected g or v; only GPUs can be bound".into()),
            })
        }),
        Flag::new(&["--mem-bind", "--mem_bind"], Takes::One("HOW"), "none, local or prefer", memory_bind),
    ],
};

/// Takes out `verbose` and `quiet`, and splits the rest into a kind and what follows its colon.
fn kind_and_list(draft: &mut Draft, text: &str) -> Result<(String, String), SyntaxError> {
    let text = text.to_ascii_lowercase();
    let mut rest = Vec::new();
    for word in text.split(',') {
        match word {
            "v" | "verbose" => draft.request.preview.report = true,
            "q" | "quiet" => {}
            _ => rest.push(word),
        }
    }
    let rest = rest.join(",");
    let (kind, list) = rest.split_once([':', '=']).unwrap_or((&rest, ""));
    Ok((kind.into(), list.into()))
}

fn cpu_bind(draft: &mut Draft, value: &Values) -> Result<(), SyntaxError> {
    let (kind, list) = kind_and_list(draft, value.text()?)?;
    draft.app.resources.layout.cpu_bind = match kind.strip_suffix('s').unwrap_or(&kind) {
        "" => CpuBind::Auto,
        "no" | "none" => CpuBind::None,
        "thread" => CpuBind::To(Level::HwThread),
        "core" => CpuBind::To(Level::Core),
        "socket" => CpuBind::To(Level::Package),
        "ldom" => CpuBind::To(Level::Numa),
        "rank" => CpuBind::Rank,
        "rank_ldom" => CpuBind::Domains(Vec::new()),
        "map_cpu" => CpuBind::Cpus(sets(&list, number)?),
        "mask_cpu" => CpuBind::Cpus(sets(&list, CpuSet::from_mask)?),
        "map_ldom" => CpuBind::Domains(sets(&list, number)?),
        "mask_ldom" => CpuBind::Domains(sets(&list, CpuSet::from_mask)?),
        _ => return Err("expected none, threads, cores, sockets, ldoms, rank, rank_ldom, map_cpu:, mask_cpu:, map_ldom: or mask_ldom:".into()),
    };
    Ok(())
}

fn gpu_bind(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    let (kind, list) = kind_and_list(draft, text)?;
    draft.app.resources.layout.gpu_bind = Some(match &*kind {
        "" => return Ok(()),
        "none" => GpuBind::None,
        "closest" => GpuBind::Closest,
        "single" => GpuBind::Single(on_node(&list)?),
        "per_task" => GpuBind::PerTask(on_node(&list)?),
        "map_gpu" => GpuBind::Listed(sets(&list, number)?),
        "mask_gpu" => GpuBind::Listed(sets(&list, CpuSet::from_mask)?),
        _ => return Err("expected none, closest, single:TASKS, per_task:GPUS, map_gpu:LIST or mask_gpu:LIST".into()),
    });
    Ok(())
}

fn memory_bind(draft: &mut Draft, value: &Values) -> Result<(), SyntaxError> {
    draft.app.resources.layout.memory_bind = match &*kind_and_list(draft, value.text()?)?.0 {
        "" | "no" | "none" => None,
        "local" => Some(MemoryBind::Local),
        "p" | "prefer" | "prefer,local" | "local,prefer" => Some(MemoryBind::PreferLocal),
        _ => return Err("expected none, local or prefer".into()),
    };
    Ok(())
}

/// A list in which `ITEM*COUNT` repeats an item.
fn sets(list: &str, read: fn(&str) -> Option<CpuSet>) -> Result<Vec<CpuSet>, SyntaxError> {
    let mut sets = Vec::new();
    for item in list.split(',') {
        let (text, times) = item.split_once('*').unwrap_or((item, "1"));
        let set = read(text).filter(|set| !set.is_empty());
        let set =
            set.ok_or_else(|| format!("'{text}' selects nothing; write a list as in map_cpu:0,4 or mask_cpu:0x3,0xc"))?;
        let times = values::number(times, 1, MAX_CPUS)? as usize;
        if sets.len() + times > MAX_CPUS as usize {
            return Err(format!("the list has more than {MAX_CPUS} entries, which is the limit").into());
        }
        sets.extend(std::iter::repeat_n(set, times));
    }
    Ok(sets)
}

fn number(text: &str) -> Option<CpuSet> {
    let number = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 16));
    number.ok().filter(|&number| number < MAX_CPUS).map(|number| CpuSet::from_iter([number]))
}
