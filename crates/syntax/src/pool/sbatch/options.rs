//! The flags of sbatch and salloc.

use super::VERSION;
use super::patterns::pattern;
use crate::flags::Takes::{Nothing, One, Optional};
use crate::flags::{Dialect, Draft, Flag, Section, Values};
use crate::slurm::{QUEUEING, RUN_RESOURCES, TASKS};
use crate::{SyntaxError, signals, values};
use muster_model::{EnvChange, signal};

pub static SBATCH: Dialect = Dialect {
    command: "sbatch",
    about: "Queue a batch script in the pool, with the flags of Slurm's sbatch. Without a file, the script is read from stdin.",
    sections: &[&REFUSED, &SCRIPT, &JOB, &TASKS, &RUN_RESOURCES, &FOR_STEPS, &QUEUEING, &LABELS, &WITHOUT_EFFECT],
    joins_letters: true,
    begin: |_| Ok(()),
    finish: |_| Ok(()),
};

pub static SALLOC: Dialect = Dialect {
    command: "salloc",
    about: "Get resources from the pool, with the flags of Slurm's salloc, and hold them while a command or a shell runs here.",
    sections: &[&REFUSED, &COMMAND, &JOB, &TASKS, &RUN_RESOURCES, &FOR_STEPS, &QUEUEING, &LABELS, &WITHOUT_EFFECT],
    ..SBATCH
};

const SCRIPT: Section = Section {
    title: "The script",
    flags: &[
        Flag::new(&["--wrap"], One("COMMAND"), "Run this with /bin/sh, in place of a script", |d, v| {
            d.pool.batch.wrap = Some(v.raw(0).into());
            Ok(())
        }),
        Flag::new(
            &["-o", "--output"],
            One("PATTERN"),
            "Write stdout, and stderr unless --error is given, there (default: slurm-%j.out, or slurm-%A_%a.out): %j is the job or the element, %A the array, %a its index, %x the name, %u the user, %N the node, and %3a pads with zeros",
            |d, v| {
                d.pool.output = Some(pattern(v.raw(0), d.process_env)?);
                Ok(())
            },
        ),
        Flag::new(&["-e", "--error"], One("PATTERN"), "Write stderr to a file of its own", |d, v| {
            d.pool.error = Some(pattern(v.raw(0), d.process_env)?);
            d.pool.parts_streams = true;
            Ok(())
        }),
        Flag::new(&["-i", "--input"], One("PATTERN"), "Read stdin from this file", |d, v| {
            d.pool.batch.batch.input = Some(pattern(v.raw(0), d.process_env)?);
            Ok(())
        }),
        Flag::new(&["--open-mode"], One("MODE"), "append to existing files, or truncate them (the default)", |d, v| {
            d.request.stdio.append = crate::slurm::values::appends(v.text()?)?;
            Ok(())
        }),
        Flag::new(&["--requeue"], Nothing, "Undo --no-requeue", |d, _| {
            d.request.resources.queueing.no_requeue = false;
            Ok(())
        }),
        Flag::new(&["-W", "--wait"], Nothing, "Wait for the job, and end with its status", |d, _| {
            d.pool.batch.options.waits = true;
            Ok(())
        }),
        Flag::new(&["--parsable"], Nothing, "Print only the id", |d, _| {
            d.pool.batch.options.is_parsable = true;
            Ok(())
        }),
        Flag::new(&["--test-only"], Nothing, "Say when and where the job would start, and queue nothing", |d, _| {
            d.request.resources.test_only = true;
            Ok(())
        }),
        Flag::new(&["--ignore-pbs"], Nothing, "Do not warn of #PBS and #BSUB lines, which are never read", |d, _| {
            d.pool.batch.ignores_pbs = true;
            Ok(())
        }),
    ],
};

const COMMAND: Section = Section {
    title: "The command",
    flags: &[
        Flag::new(
            &["-K", "--kill-command"],
            Optional("SIGNAL"),
            "Send the command this signal (default: TERM) when the job is taken away",
            |d, v| {
                let signal = if v.is_empty() { signal::TERM } else { signals::parse(v.text()?)? };
                d.pool.batch.options.kill_signal = Some(signal);
                Ok(())
            },
        ),
        Flag::no_effect(&["--bell", "--no-bell"], Nothing, "muster rings no bell"),
        Flag::refused(&["--no-shell"], "a job lasts only while its salloc runs; use sbatch"),
        Flag::refused(&["-a", "--array", "--export", "--signal"], "it is for sbatch"),
    ],
};

fn warning(draft: &mut Draft, value: &Values) -> Result<(), SyntaxError> {
    let (mode, rest) = value.text()?.split_once(':').unwrap_or(("", value.text()?));
    if !mode.chars().all(|letter| "BbRr".contains(letter)) {
        return Err("expected [B:]SIGNAL[@SECONDS]".into());
    }
    draft.pool.batch.batch.warns_shell = mode.contains(['B', 'b']);
    draft.request.supervision.warning = Some(signals::warning(rest)?);
    Ok(())
}

const JOB: Section = Section {
    title: "The job",
    flags: &[
        Flag::new(&["-J", "--job-name"], One("NAME"), "A name for listings, and for %x", |d, v| {
            d.pool.name = Some(v.text()?).filter(|name| !name.is_empty()).map(Into::into);
            Ok(())
        }),
        Flag::new(
            &["-t", "--time"],
            One("LIMIT"),
            "End the job after this long: minutes or [DAYS-]HH:MM:SS",
            |d, v| {
                d.request.supervision.time_limit = values::time_limit(v.text()?)?;
                Ok(())
            },
        ),
        Flag::new(
            &["--signal"],
            One("[B:]SIG[@SECONDS]"),
            "Send this to the steps' tasks, or with B: to the script's shell, so long before the end (default: 60)",
            warning,
        ),
        Flag::new(&["-H"], Nothing, "As --hold", |d, _| {
            d.request.resources.queueing.held = true;
            Ok(())
        }),
        Flag::new(&["--nice"], Optional("N"), "Lower the priority by N (default: 100)", |d, v| {
            let nice: i32 =
                if v.is_empty() { 100 } else { v.text()?.parse().map_err(|_| "expected a whole number")? };
            d.request.resources.queueing.priority = nice.saturating_neg();
            Ok(())
        }),
        Flag::new(&["--priority"], One("N"), "Higher goes first (default: 0); TOP is the highest", |d, v| {
            d.request.resources.queueing.priority = crate::slurm::values::priority(v.text()?)?;
            Ok(())
        }),
        Flag::new(
            &["-M", "--clusters"],
            One("NAMES"),
            "The answer names the cluster. There is only the pool",
            |d, _| {
                d.pool.batch.options.names_cluster = true;
                Ok(())
            },
        ),
        Flag::new(&["--tmp"], One("0"), "Disk space is not counted, so any other size is refused", |_, v| {
            let fix = "give the nodes with enough disk space a feature, and use --constraint";
            if v.text()? == "0" { Ok(()) } else { Err(SyntaxError::new("disk space is not counted").help(fix)) }
        }),
        Flag::new(
            &["--kill-on-invalid-dep"],
            One("yes"),
            "A job whose dependency has failed is always cancelled",
            |_, v| {
                if values::switch(v.text()?)? { Ok(()) } else { Err("such a job is always cancelled".into()) }
            },
        ),
        Flag::new(&["-Q", "--quiet"], Nothing, "Leave out the answer and warnings", |d, _| {
            d.request.supervision.quiet = true;
            Ok(())
        }),
        Flag::new(&["-V", "--version"], Nothing, "Say which Slurm muster stands in for", |d, _| {
            d.answer = Some(format!("{VERSION}\n"));
            Ok(())
        }),
        crate::help::SHORT,
        crate::help::long(&["--help", "--usage"]),
    ],
};

/// A flag that the job's srun commands get through a variable.
macro_rules! for_steps {
    ($name:literal, $variable:literal) => {
        Flag::new(&[$name], One("HOW"), concat!("For the job's srun commands, through ", $variable), |d, v| {
            d.request.env.push(EnvChange::set($variable, v.raw(0)));
            Ok(())
        })
    };
}

const FOR_STEPS: Section = Section {
    title: "Binding",
    flags: &[
        for_steps!("--gpu-bind", "SLURM_GPU_BIND"),
        for_steps!("--mem-bind", "SLURM_MEM_BIND"),
        for_steps!("--tres-bind", "SLURM_TRES_BIND"),
    ],
};

macro_rules! label {
    ($names:expr, $field:ident, $help:literal) => {
        Flag::new($names, One("TEXT"), $help, |d, v| {
            d.pool.batch.labels.$field = Some(v.text()?).filter(|text| !text.is_empty()).map(Into::into);
            Ok(())
        })
    };
}

const LABELS: Section = Section {
    title: "Kept and shown; they govern nothing",
    flags: &[
        label!(&["-A", "--account"], account, "An account"),
        label!(&["-q", "--qos"], qos, "A quality of service"),
        label!(&["--comment"], comment, "A comment"),
        label!(&["--wckey"], wckey, "A key for the workload"),
        label!(&["--mail-user"], mail_user, "An address. No mail is sent"),
        Flag::new(&["--mail-type"], One("EVENTS"), "The events to be told of; the flag may be repeated", |d, v| {
            let events = &mut d.pool.batch.labels.mail_type;
            let added = v.text()?.to_ascii_uppercase();
            *events = Some(events.take().map_or(added.clone(), |earlier| format!("{earlier},{added}")));
            Ok(())
        }),
    ],
};

const WITHOUT_EFFECT: Section = Section {
    title: "Accepted, with no effect",
    flags: &[
        Flag::no_effect(&["--get-user-env"], Optional("HOW"), "the job has the submitter's variables"),
        Flag::no_effect(&["--time-min"], One("TIME"), "the job always gets its whole time"),
        Flag::no_effect(&["--wait-all-nodes"], One("0|1"), "a pool's nodes are always up"),
        Flag::no_effect(&["-s", "--oversubscribe"], Nothing, "the pool's policy says whether jobs share CPUs"),
        Flag::no_effect(&["-v", "--verbose"], Nothing, "there is no more to say"),
        Flag::no_effect(
            &["--acctg-freq", "--profile", "--network", "--mcs-label", "--cluster-constraint"],
            One("VALUE"),
            "it tunes Slurm's own parts",
        ),
    ],
};

const REFUSED: Section = Section {
    title: "Refused",
    flags: &[
        Flag::refused(&["--multi-prog", "--cpu-bind", "--mpi"], "give it to the job's srun"),
        Flag::refused(&["--json"], "use sbatch --parsable, or 'muster submit --json'"),
        Flag::refused(&["--deadline"], "use --time"),
        Flag::refused(&["-L", "--licenses"], "describe them as a node's Gres, and ask with --gres"),
        Flag::refused(&["--prefer", "--batch"], "use --constraint"),
        Flag::refused(&["-k", "--no-kill"], "a job that loses a node always ends, or is requeued"),
        Flag::refused(&["--export-file"], "use --export"),
        Flag::refused(
            &["--propagate"],
            "the limits on the stack, core files and open files always travel, and no others",
        ),
        Flag::refused(&["--container"], "start the container's runtime in the script"),
        Flag::refused(&["-S", "--core-spec", "--thread-spec"], "keep CPUs free with CoreSpecCount in the cluster file"),
        Flag::refused(&["--x11"], "log in with ssh -X instead"),
        Flag::refused(
            &["--cpu-freq", "--gpu-freq", "--power", "--reboot", "--delay-boot", "--bb", "--bbf", "--uid", "--gid"],
            "it takes rights that muster does not have",
        ),
    ],
};
