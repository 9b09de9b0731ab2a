//! The option tables of mpirun and mpiexec. They share all but a few short names.

mod environment;
mod output;
mod placement;
mod remote;
mod unsupported;

pub use output::output;
pub use placement::RUN_PLACEMENT;

use super::family::CommandName;
use super::parameters::{self, set};
use super::{ProgramFile, choose, finish::finish};
use crate::flags::Takes::{Nothing, One};
use crate::flags::{Dialect, Draft, Flag, Section, Values};
use crate::{SyntaxError, common, signals, values};
use muster_model::Recovery;
use muster_model::placement::Merge;

macro_rules! sections {
    ($own:expr) => {
        &[
            &PROGRAMS,
            &$own,
            &placement::RUN_PLACEMENT,
            &placement::OPEN_MPI,
            &placement::HYDRA,
            &crate::slurm::CLUSTER,
            &environment::ENVIRONMENT,
            &output::OUTPUT,
            &remote::REMOTE,
            &crate::hosts::HOSTS,
            &ENDINGS,
            &OSC,
            &common::SUPERVISION,
            &common::WIRE_UP,
            &output::REPORTS,
            &common::PLAN,
            &unsupported::WITHOUT_EFFECT,
            &unsupported::REFUSED,
        ]
    };
}

pub static MPIRUN: Dialect = Dialect {
    command: "mpirun",
    about: "Start a parallel job with the flags and defaults of Open MPI's mpirun. The flags of mpiexec work too.",
    sections: sections!(MPIRUN_ONLY),
    joins_letters: false,
    begin: parameters::read_defaults,
    finish: |draft| finish(draft, CommandName::Mpirun),
};

pub static MPIEXEC: Dialect = Dialect {
    command: "mpiexec",
    about: "Start a parallel job with the flags and defaults of Hydra's and OSC's mpiexec. The flags of mpirun work too.",
    sections: sections!(MPIEXEC_ONLY),
    joins_letters: false,
    begin: parameters::read_defaults,
    finish: |draft| finish(draft, CommandName::Mpiexec),
};

static OPEN_MPIS: Dialect = Dialect { finish: |draft| finish(draft, CommandName::OpenMpis), ..MPIRUN };
static MPICHS: Dialect = Dialect { finish: |draft| finish(draft, CommandName::Mpichs), ..MPIEXEC };

/// The further names under which the real launchers are installed. Intel's is called `mpiexec.hydra` too.
pub static OTHER_NAMES: [(&str, &Dialect); 8] = [
    ("oshrun", &OPEN_MPIS),
    ("orterun", &OPEN_MPIS),
    ("prterun", &OPEN_MPIS),
    ("mpirun.openmpi", &OPEN_MPIS),
    ("mpiexec.openmpi", &OPEN_MPIS),
    ("mpiexec.hydra", &MPIEXEC),
    ("mpiexec.mpich", &MPICHS),
    ("mpirun.mpich", &MPICHS),
];

/// Tools choose their flags by the launcher's name in this text, so each command names only one.
fn version(draft: &mut Draft, launcher: &str) -> Result<(), SyntaxError> {
    set(&mut draft.answer, Ok(format!("muster {}, standing in for {launcher}\n", env!("CARGO_PKG_VERSION"))))
}

const VERSION: &[&str] = &["-V", "--version", "-info"];
const VERSION_HELP: &str = "Print muster's version, and the launcher that it stands in for";

const MPIRUN_ONLY: Section = Section {
    title: "Only as mpirun",
    flags: &[
        Flag::new(VERSION, Nothing, VERSION_HELP, |d, _| version(d, "mpirun (Open MPI) 5.0.0")),
        Flag::new(&["-s"], Nothing, "The same as --preload-binary", remote::preload_binary),
        Flag::no_effect(&["-d"], Nothing, "it debugs Open MPI's own daemons"),
    ],
};

const MPIEXEC_ONLY: Section = Section {
    title: "Only as mpiexec",
    flags: &[
        Flag::new(VERSION, Nothing, VERSION_HELP, |d, _| version(d, "mpiexec (HYDRA) 5.0.0 of MPICH")),
        Flag::new(&["-s"], One("WHO"), "The same as --stdin", output::stdin),
        Flag::new(&["-d"], One("N"), "The same as --depth", placement::depth),
    ],
};

fn program_file(draft: &mut Draft, values: &Values, kind: ProgramFile) -> Result<(), SyntaxError> {
    choose(&mut draft.mpi.program_file, (kind, values.raw(0).into()), "the file of programs")
}

const PROGRAMS: Section = Section {
    title: "Programs",
    flags: &[
        Flag::new(&["-n", "-np", "-c"], One("N"), "Number of ranks (default, or 0: fill the slots)", |d, v| {
            if v.text()? == "0" {
                return Ok(());
            }
            let count = values::count(v.text()?)?;
            match d.app.count.replace(count) {
                Some(earlier) if earlier != count => {
                    Err(format!("the program has -n {earlier} already; keep one").into())
                }
                _ => Ok(()),
            }
        }),
        Flag::new(&["-wdir", "-wd"], One("DIR"), "Working folder", |d, v| {
            set(&mut d.app.program.chdir, Ok(v.raw(0).into()))
        }),
        Flag::new(&["-gwdir"], One("DIR"), "Working folder of all programs that name none", |d, v| {
            set(&mut d.mpi.common_folder, Ok(v.raw(0).into()))
        }),
        Flag::new(&["-path"], One("DIRS"), "Look for the program here, ahead of PATH", |d, v| {
            d.app.program.search_path.extend(std::env::split_paths(v.raw(0)).map(Into::into));
            Ok(())
        }),
        Flag::new(&["--app", "-configfile"], One("FILE"), "Take a program with its flags from each line", |d, v| {
            program_file(d, v, ProgramFile::Segments)
        }),
        Flag::new(&["--pset"], One("NAME"), "Make the program's ranks a process set of this name", |d, v| {
            let name = v.text()?;
            if name.is_empty() || name.contains(',') {
                return Err("expected a name without a comma".into());
            }
            set(&mut d.app.program.process_set, Ok(name.into()))
        }),
        Flag::new(
            &["--ompi-server", "-nameserver"],
            One("GROUP"),
            "The same as --names; no server is needed, and any address serves as the group's name",
            |d, v| common::set_name_group(d, v.text()?),
        ),
        Flag::new(&["-usize"], One("N"), "MPI_UNIVERSE_SIZE: a number, SYSTEM for the slots, or INFINITE", |d, v| {
            parameters::universe(d, v.text()?)
        }),
    ],
};

const ENDINGS: Section = Section {
    title: "Endings",
    flags: &[
        Flag::new(&["--timeout"], One("SECONDS"), "End the job after this long", |d, v| {
            parameters::timeout(d, v.text()?)
        }),
        Flag::new(
            &["--enable-recovery"],
            Nothing,
            "Tell the other ranks when one dies, and let them go on; a killed rank does not fail the job",
            |d, _| {
                common::set_recovery(d, Some(Recovery::OpenMpi));
                Ok(())
            },
        ),
        Flag::new(
            &["-disable-auto-cleanup"],
            Nothing,
            "Tell the other ranks when one dies, and let them go on; the job ends with the dead rank's status",
            |d, _| {
                common::set_recovery(d, Some(Recovery::Hydra));
                Ok(())
            },
        ),
        Flag::new(&["--no-abort-on-failure"], Nothing, "The same as --keep-going", |d, _| {
            d.request.supervision.keep_going = true;
            Ok(())
        }),
        Flag::new(
            &["-kill", "--disable-recovery", "--abort-on-failure", "-enable-auto-cleanup"],
            Nothing,
            "A failure ends the job (the default)",
            |d, _| {
                common::set_recovery(d, None);
                Ok(())
            },
        ),
        Flag::new(
            &["--forward-signals"],
            One("LIST"),
            "Pass on these signals as well as USR1, USR2, ABRT, ALRM, URG and XCPU; or all, or none",
            |d, v| set(&mut d.request.supervision.forwarded, signals::forwarded(v.text()?)),
        ),
        Flag::new(&["--spawn-timeout"], One("SECONDS"), "The same as --start-timeout", |d, v| {
            parameters::start_timeout(d, v.text()?)
        }),
        Flag::new(&["-print-all-exitcodes"], Nothing, "List every rank's exit status at the end", |d, _| {
            d.request.supervision.list_statuses = true;
            Ok(())
        }),
        Flag::new(
            &["-q", "--quiet", "-silent-abort"],
            Nothing,
            "Leave out warnings and the report of a failure",
            |d, _| {
                d.request.supervision.quiet = true;
                Ok(())
            },
        ),
        Flag::new(
            &["--runtime-options"],
            One("LIST"),
            "Open MPI 5's list: timeout=SECONDS, donotlaunch, recoverable, error-nonzero-status=BOOL and fwd-environment",
            |d, v| v.text()?.split(',').try_for_each(|option| runtime_option(d, option)),
        ),
    ],
};

fn runtime_option(draft: &mut Draft, option: &str) -> Result<(), SyntaxError> {
    let lower = option.to_ascii_lowercase();
    let (name, value) = lower.split_once('=').unwrap_or((&lower, "true"));
    match name {
        "timeout" => parameters::timeout(draft, value)?,
        "donotlaunch" => draft.request.preview.dry_run |= values::switch(value)?,
        "recoverable" | "continuous" => {
            common::set_recovery(draft, values::switch(value)?.then_some(Recovery::OpenMpi))
        }
        "error-nonzero-status" => draft.request.supervision.keep_going = !values::switch(value)?,
        "fwd-environment" if !values::switch(value)? => {
            return Err(SyntaxError::new("ranks inherit the variables").help("-genvnone keeps them back"));
        }
        "spawn-timeout" => parameters::start_timeout(draft, value)?,
        "fwd-environment" | "show-progress" | "aggregate-help" | "report-state-on-timeout" => {}
        "get-stack-traces" => draft.request.supervision.stacks = values::switch(value)?,
        _ => return Err(format!("'{name}' is not supported").into()),
    }
    Ok(())
}

const OSC: Section = Section {
    title: "OSC's mpiexec",
    flags: &[
        Flag::new(&["-config"], One("FILE"), "Take programs and their hosts from this file; - is stdin", |d, v| {
            program_file(d, v, ProgramFile::Osc)
        }),
        Flag::new(
            &["-comm"],
            One("TYPE"),
            "none offers no wire-up; pmi is the default; shmem starts one process for the ranks of the first line on the first host",
            |d, v| parameters::communication(d, v.text()?),
        ),
        Flag::new(
            &["-mpich-p4-shmem"],
            Nothing,
            "Start one process for the ranks of each line on each host",
            |d, _| {
                d.request.placement.merge.get_or_insert(Merge::EachHost);
                Ok(())
            },
        ),
        Flag::new(&["-mpich-p4-no-shmem"], Nothing, "Start a process for each rank (the default)", |d, _| {
            d.request.placement.merge.take_if(|merge| *merge == Merge::EachHost);
            Ok(())
        }),
    ],
};
