//! The options that every launch command takes.

use crate::flags::{Flag, Section, Takes};
use crate::{SyntaxError, help, pool, signals, values};

const PROTOCOLS: &str = "\
auto   offer all three protocols at once (the default)
none   offer none; 'openmpi' is an old name for this
pmi1   PMI-1: MPICH, MVAPICH, Intel MPI
pmi2   PMI-2: programs linked with Slurm's libpmi2, MVAPICH
pmix   PMIx: Open MPI; 'pmix_vN' means the same
";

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
            &["--stacks", "--get-stack-traces"],
            Takes::Nothing,
            "At the time limit, show where each rank is",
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
        Flag::new(&["-h", "--help"], Takes::Nothing, "Print this help", |d, _| {
            d.answer = Some(help::text(d.dialect));
            Ok(())
        }),
    ],
};
