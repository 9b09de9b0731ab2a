//! The options that every launch command takes.

use crate::flags::{Draft, Flag, Section, Takes};
use crate::{SyntaxError, help, pool, signals, values};
use muster_model::{EnvChange, Recovery};

const MOST_RESTARTS: u32 = 1_000_000;

const PROTOCOLS: &str = "\
auto   offer all three protocols at once (the default)
none   offer none; 'openmpi' is an old name for this
pmi1   PMI-1: MPICH, MVAPICH, Intel MPI
pmi2   PMI-2: programs linked with Slurm's libpmi2, MVAPICH
pmix   PMIx: Open MPI; 'pmix_vN' means the same
";

/// `None` lets a failure end the job.
pub fn set_recovery(draft: &mut Draft, recovery: Option<Recovery>) {
    draft.request.supervision.recovery = recovery;
    draft.request.supervision.keep_going = recovery.is_some();
}

pub fn set_name_group(draft: &mut Draft, group: &str) -> Result<(), SyntaxError> {
    if group.is_empty() {
        return Err(
            SyntaxError::new("the group has no name").help("give the same word to all launches that should meet")
        );
    }
    draft.request.name_group = Some(group.into());
    Ok(())
}

fn fault_tolerance(draft: &mut Draft, kind: &str) -> Result<(), SyntaxError> {
    let is_on = match kind.to_ascii_lowercase().as_str() {
        "ulfm" | "mpi" => true,
        other => values::switch(other).map_err(|_| SyntaxError::new("expected ulfm, or no"))?,
    };
    set_recovery(draft, is_on.then_some(Recovery::OpenMpi));
    draft.request.env.push(EnvChange::set("OMPI_MCA_mpi_ft_enable", if is_on { "1" } else { "0" }));
    draft.slurm.names_ending = true;
    Ok(())
}

pub const WIRE_UP: Section = Section {
    title: "Wire-up",
    flags: &[
        Flag::new(
            &["--mpi"],
            Takes::One("TYPE"),
            "Protocols to offer: auto, none, pmi1, pmi2 or pmix; list explains them",
            |d, v| {
                match v.text()? {
                    list if list.eq_ignore_ascii_case("list") => d.answer = Some(PROTOCOLS.into()),
                    name => d.request.overrides.mpi = Some(name.parse()?),
                }
                Ok(())
            },
        ),
        Flag::new(
            &["--no-tune"],
            Takes::Nothing,
            "Let the MPI library probe for fabrics where there are none, and spin on a crowded host",
            |d, _| {
                d.request.overrides.tune = Some(false);
                Ok(())
            },
        ),
        Flag::new(&["--torch"], Takes::Nothing, "Set PyTorch's rendezvous variables, with a free port", |d, _| {
            d.request.torch = true;
            Ok(())
        }),
        Flag::new(
            &["--names"],
            Takes::One("GROUP"),
            "Share published names with your other launches on this machine, or the pool's jobs, that give this group",
            |d, v| set_name_group(d, v.text()?),
        ),
        Flag::new(
            &["--memory-alloc-kinds"],
            Takes::One("LIST"),
            "The kinds of memory that the MPI library should support, as in system,cuda:device",
            |d, v| {
                let kinds = v.text()?;
                if kinds.is_empty() || !kinds.bytes().all(|byte| byte.is_ascii_graphic()) {
                    return Err("expected kinds with commas between them, and no space".into());
                }
                d.request.memory_kinds = Some(kinds.into());
                let names = ["MPIR_CVAR_MEMORY_ALLOC_KINDS", "OMPI_MCA_mpi_memory_alloc_kinds"];
                d.request.env.extend(names.map(|name| EnvChange::set(name, kinds)));
                Ok(())
            },
        ),
        Flag::new(
            &["--debug"],
            Takes::One("wireup"),
            "Trace the layout, each rank's variables and every request on stderr",
            |d, v| {
                d.request.trace_wireup = v.text()?.eq_ignore_ascii_case("wireup");
                if d.request.trace_wireup { Ok(()) } else { Err("the only topic is 'wireup'".into()) }
            },
        ),
    ],
};

pub const SUPERVISION: Section = Section {
    title: "Supervision",
    flags: &[
        Flag::new(
            &["--grace"],
            Takes::One("SECONDS"),
            "Time between SIGTERM and SIGKILL when the job is ended (default: 30 for a rank that handles the signal, else 2)",
            |d, v| {
                d.request.overrides.grace = Some(values::seconds(v.text()?)?);
                Ok(())
            },
        ),
        Flag::new(
            &["--signal"],
            Takes::One("SIG[@SECONDS]"),
            "Send the ranks this signal so long before the time limit or the allocation's end (default 60)",
            |d, v| {
                d.request.supervision.warning = Some(signals::warning(v.text()?)?);
                Ok(())
            },
        ),
        Flag::new(
            &["--keep-going"],
            Takes::Nothing,
            "Let the other ranks run on when one fails, until one waits for it",
            |d, _| {
                d.request.supervision.keep_going = true;
                d.slurm.names_ending = true;
                Ok(())
            },
        ),
        Flag::new(
            &["--with-ft"],
            Takes::One("ulfm"),
            "Tell the other ranks when one dies or its host is lost, and let them go on",
            |d, v| fault_tolerance(d, v.text()?),
        ),
        Flag::new(
            &["--restarts"],
            Takes::One("N"),
            "Start a launch that fails again, up to N times, on the hosts that are left",
            |d, v| {
                d.request.supervision.restarts = values::number(v.text()?, 0, MOST_RESTARTS)?;
                Ok(())
            },
        ),
        Flag::new(
            &["--stacks", "--get-stack-traces"],
            Takes::Nothing,
            "Show where each rank is at the time limit, and where a rank has crashed",
            |d, _| {
                d.request.supervision.stacks = true;
                Ok(())
            },
        ),
        Flag::new(
            &["--stats"],
            Takes::Nothing,
            "End with the time, CPU, peak memory and imbalance of the ranks",
            |d, _| {
                d.request.supervision.stats = true;
                Ok(())
            },
        ),
        Flag::new(
            &["--report"],
            Takes::One("FILE"),
            "Write those figures and each rank's ending to a file, as JSON; - is stdout",
            |d, v| {
                if values::is_terminal(v.raw(0)) && d.dialect.command == pool::SUBMIT.command {
                    return Err(SyntaxError::new("a queued job has no terminal").help("name a file"));
                }
                d.request.supervision.report = Some(v.raw(0).into());
                Ok(())
            },
        ),
    ],
};

pub const PLAN: Section = Section {
    title: "The plan",
    flags: &[
        Flag::new(&["--dry-run"], Takes::Nothing, "Print the plan and start nothing", |d, _| {
            d.request.preview.dry_run = true;
            Ok(())
        }),
        Flag::new(&["--json"], Takes::Nothing, "With --dry-run: print the plan as JSON", |d, _| {
            d.request.preview.json = true;
            Ok(())
        }),
        Flag::new(&["--probe"], Takes::Nothing, "With --dry-run: ask the hosts and check the programs", |d, _| {
            d.request.preview.probe = true;
            Ok(())
        }),
        Flag::new(
            &["--topology"],
            Takes::One("PATH"),
            "Assume this hwloc XML file, or this copy of /sys, for every host",
            |d, v| {
                d.request.preview.topology = Some(v.raw(0).into());
                Ok(())
            },
        ),
        help::SHORT,
        help::long(&["--help"]),
    ],
};
