//! The flags that say where ranks run.

use crate::flags::Takes::{Nothing, One};
use crate::flags::{Draft, Flag, Section, Values};
use crate::mpi::parameters::{self, set, uses};
use crate::mpi::policy::open_mpi::{self, MapMethod};
use crate::mpi::policy::{self, hydra, pals};
use crate::mpi::{LauncherFamily, choose, hosts};
use crate::{SyntaxError, values};
use muster_model::placement::{CoreKind, Mapping, Unit};
use muster_model::{EnvChange, GpuVendor, Level, MAX_CPUS};

/// The flags that `muster run` shares with mpirun.
pub const RUN_PLACEMENT: Section = Section {
    title: "Placement",
    flags: &[
        Flag::new(
            &["--host", "-H"],
            One("LIST"),
            "Hosts, as in a:4,b:4 or n[01-16]:8; a name alone has one slot, and NAME:* one for each core",
            hosts::note_list,
        ),
        Flag::new(&["--hostfile", "--machinefile"], One("FILE"), "Take the hosts from this file", hosts::note_file),
        Flag::new(
            &["--map-by", "--mapby"],
            One("POLICY"),
            "slot, node, an object, ppr:N:OBJECT, seq, rankfile:file=FILE or pe-list=CPUS; then :PE=N, :SPAN, :HWTCPUS, :NOLOCAL, :OVERSUBSCRIBE, :NOOVERSUBSCRIBE or :ORDERED. Objects: package, numa, l3cache, l2cache, l1cache, core, hwthread, gpu",
            |d, v| policy::note_map_by(d, v.text()?),
        ),
        Flag::new(&["--rank-by", "--rankby"], One("ORDER"), "slot, node, fill or span", |d, v| {
            uses(d, LauncherFamily::OpenMpi);
            set(&mut d.request.placement.ranking, open_mpi::rank_by(v.text()?))
        }),
        Flag::new(
            &["--bind-to", "--bindto"],
            One("OBJECT"),
            "none or an object, perhaps with :overload-allowed; or Hydra's OBJECT:N, rr and user:0+1,2+3",
            |d, v| policy::note_bind_to(d, v.text()?),
        ),
        Flag::new(&["--rankfile", "-rf"], One("FILE"), "Take each rank's host and cores from this file", |d, v| {
            uses(d, LauncherFamily::OpenMpi);
            choose(&mut d.mpi.policy.rankfile, v.raw(0).into(), "the rankfile")
        }),
        Flag::new(&["--oversubscribe"], Nothing, "Allow more ranks than slots", |d, _| {
            policy::note_oversubscribe(&mut d.request, true)
        }),
        Flag::new(
            &["--nooversubscribe"],
            Nothing,
            "Refuse more ranks than slots, even on this machine alone",
            |d, _| policy::note_oversubscribe(&mut d.request, false),
        ),
        Flag::new(&["--use-hwthread-cpus"], Nothing, "Count hardware threads as CPUs and slots", |d, _| {
            uses(d, LauncherFamily::OpenMpi);
            parameters::use_hwthreads(d);
            Ok(())
        }),
        Flag::new(&["--nolocal", "-skip-launch-node"], Nothing, "Run no rank on this machine", |d, _| {
            d.request.placement.no_local = true;
            Ok(())
        }),
        Flag::new(&["--core-kind"], One("KIND"), "Use only the fast cores, or only the slow ones", |d, v| {
            d.request.placement.core_kind = match &*v.text()?.to_ascii_lowercase() {
                "fast" => Some(CoreKind::Fast),
                "slow" => Some(CoreKind::Slow),
                "all" => None,
                _ => return Err("expected fast, slow or all".into()),
            };
            Ok(())
        }),
        Flag::new(
            &["--membind", "--mem-bind"],
            One("POLICY"),
            "none, local, bind[:NODES], prefer[:NODES] or interleave[:NODES]; without NODES, those of the rank's CPUs. list:NODES:NODES... binds each of a host's ranks in turn",
            |d, v| parameters::bind_memory(d, v.text()?),
        ),
        Flag::new(
            &["--gpus-per-task", "-gpus-per-proc"],
            One("N"),
            "Give each rank this many GPUs, and the cores beside them",
            |d, v| {
                let count = (!v.text()?.eq_ignore_ascii_case("auto")).then(|| values::number(v.text()?, 0, 1024));
                d.request.placement.gpus.per_rank = count.transpose()?.filter(|&count| count > 0);
                Ok(())
            },
        ),
        Flag::new(&["--gpus-reachable"], Nothing, "A rank sees its host's other GPUs too, after its own", |d, _| {
            d.request.placement.gpus.reachable = true;
            Ok(())
        }),
        Flag::new(
            &["--report-bindings", "--display-map", "-print-rank-map"],
            Nothing,
            "Draw the plan on stderr, then launch",
            super::output::report,
        ),
    ],
};

fn shorthand(draft: &mut Draft, mapping: Mapping) -> Result<(), SyntaxError> {
    uses(draft, LauncherFamily::OpenMpi);
    choose(&mut draft.mpi.policy.shorthand, MapMethod::Plain(mapping), "the mapping")
}

fn per_host(draft: &mut Draft, ranks: u32) -> Result<(), SyntaxError> {
    choose(&mut draft.mpi.policy.per_host, ranks, "the number of ranks for each host")
}

fn bind_to(draft: &mut Draft, level: &str) -> Result<(), SyntaxError> {
    uses(draft, LauncherFamily::OpenMpi);
    policy::note_bind_to(draft, level)
}

pub const OPEN_MPI: Section = Section {
    title: "Placement in Open MPI's words",
    flags: &[
        Flag::new(&["-N"], One("N"), "The same as --map-by ppr:N:node", |d, v| {
            uses(d, LauncherFamily::OpenMpi);
            per_host(d, values::count(v.text()?)?)
        }),
        Flag::new(&["--npernode"], One("N"), "N ranks on each host", |d, v| per_host(d, values::count(v.text()?)?)),
        Flag::new(&["--pernode"], Nothing, "One rank on each host", |d, _| per_host(d, 1)),
        Flag::new(&["--npersocket"], One("N"), "The same as --map-by ppr:N:package", |d, v| {
            shorthand(d, Mapping::Pattern { ranks: values::count(v.text()?)?, unit: Unit::Object(Level::Package) })
        }),
        Flag::new(&["--ppr"], One("N:OBJECT"), "The same as --map-by ppr:N:OBJECT", |d, v| {
            policy::note_map_by(d, &format!("ppr:{}", v.text()?))
        }),
        Flag::new(&["--bynode"], Nothing, "The same as --map-by node", |d, _| shorthand(d, Mapping::Node)),
        Flag::new(&["--byslot"], Nothing, "The same as --map-by slot", |d, _| shorthand(d, Mapping::Slot)),
        Flag::new(&["--bycore"], Nothing, "The same as --map-by core", |d, _| {
            shorthand(d, Mapping::Object(Level::Core))
        }),
        Flag::new(&["--bysocket"], Nothing, "The same as --map-by package", |d, _| {
            shorthand(d, Mapping::Object(Level::Package))
        }),
        Flag::new(&["--cpu-set", "--cpu-list"], One("CPUS"), "The same as --map-by pe-list=CPUS", |d, v| {
            shorthand(d, open_mpi::cpu_list(v.text()?)?)
        }),
        Flag::new(&["--cpus-per-proc", "--cpus-per-rank"], One("N"), "The same as :PE=N", |d, v| {
            uses(d, LauncherFamily::OpenMpi);
            set(&mut d.mpi.policy.width, values::number(v.text()?, 1, MAX_CPUS))
        }),
        Flag::new(&["--bind-to-core"], Nothing, "The same as --bind-to core", |d, _| bind_to(d, "core")),
        Flag::new(&["--bind-to-socket"], Nothing, "The same as --bind-to package", |d, _| bind_to(d, "package")),
        Flag::new(&["--bind-to-none"], Nothing, "The same as --bind-to none", |d, _| bind_to(d, "none")),
        Flag::new(&["--default-hostfile"], One("FILE"), "The hostfile, unless another flag names hosts", |d, v| {
            parameters::default_hostfile(d, "--default-hostfile", v.text()?)
        }),
    ],
};

pub fn depth(draft: &mut Draft, values: &Values) -> Result<(), SyntaxError> {
    uses(draft, LauncherFamily::Hydra);
    choose(&mut draft.mpi.policy.depth, values::number(values.text()?, 1, MAX_CPUS)?, "the depth")
}

fn slots_each(draft: &mut Draft, ranks: u32) -> Result<(), SyntaxError> {
    uses(draft, LauncherFamily::Hydra);
    choose(&mut draft.request.placement.slots_each, ranks, "the number of ranks for each host")
}

pub const HYDRA: Section = Section {
    title: "Placement with the flags of Hydra, Intel and PALS",
    flags: &[
        Flag::new(
            &["-hosts", "-hostlist", "-hosts-group"],
            One("LIST"),
            "Hosts, as for --host; the list wraps round",
            |d, v| {
                uses(d, LauncherFamily::Hydra);
                hosts::note_list(d, v)
            },
        ),
        Flag::new(&["-f", "-machine"], One("FILE"), "Hosts, as for --hostfile; the list wraps round", |d, v| {
            uses(d, LauncherFamily::Hydra);
            hosts::note_file(d, v)
        }),
        Flag::new(
            &["-ppn", "-perhost", "-grr"],
            One("N"),
            "Ranks for each host in turn, whatever its slots",
            |d, v| slots_each(d, values::count(v.text()?)?),
        ),
        Flag::new(&["-rr"], Nothing, "The same as -ppn 1", |d, _| slots_each(d, 1)),
        Flag::new(
            &["--cpu-bind"],
            One("TYPE"),
            "none, depth, thread, core, numa, socket, list:CPUS:CPUS... or mask:MASK:MASK..., perhaps after 'verbose,'",
            |d, v| {
                uses(d, LauncherFamily::Hydra);
                let (binding, reports) = hydra::cpu_bind(v.text()?)?;
                d.request.preview.report |= reports;
                binding.into_iter().try_for_each(|binding| choose(&mut d.mpi.policy.cpu_bind, binding, "the binding"))
            },
        ),
        Flag::new(
            &["--gpu-bind"],
            One("TYPE"),
            "none, or list:GPUS:GPUS... for each of a host's ranks in turn; a GPU is a number or CARD.TILE",
            |d, v| {
                uses(d, LauncherFamily::Hydra);
                let (kind, reports) = pals::verbosity(v.text()?);
                d.request.preview.report |= reports;
                d.request.placement.gpus.listed = pals::gpu_bind(kind)?;
                if d.request.placement.gpus.listed.iter().flatten().any(|gpu| gpu.tile.is_some()) {
                    d.request.env.push(EnvChange::set(GpuVendor::HIERARCHY, "FLAT"));
                }
                Ok(())
            },
        ),
        Flag::new(&["--depth"], One("N"), "CPUs for each rank; alone it implies --cpu-bind depth", depth),
        Flag::new(
            &["-rmk"],
            One("NAME"),
            "user ignores the batch job's allocation; slurm, pbs, lsf and sge read it",
            |d, v| parameters::resource_manager(d, v.text()?),
        ),
    ],
};
