//! `muster run`: muster's own dialect.

use crate::flags::{Dialect, Draft, Flag, Section, Takes};
use crate::{SyntaxError, common, mpi, slurm, values};
use muster_model::{Debugger, Debugging, FILE_FIELDS, Field, MAX_CPUS, Output, Template, ranges};
use std::ffi::OsStr;

pub static RUN: Dialect = Dialect {
    command: "run",
    about: "Start a parallel job. Programs of any MPI library form one world, and each rank gets its share of the cores.",
    sections: &[
        &PROGRAMS,
        &slurm::RUN_RESOURCES,
        &mpi::RUN_PLACEMENT,
        &slurm::CLUSTER,
        &crate::hosts::HOSTS,
        &crate::pool::POOL,
        &STDIO,
        &LIMITS,
        &common::SUPERVISION,
        &common::WIRE_UP,
        &common::PLAN,
    ],
    joins_letters: true,
    begin: |_| Ok(()),
    finish,
};

/// The most ranks that `muster debug` takes, since each needs a pane that can be read.
pub const MOST_DEBUGGED: u64 = 16;

pub static DEBUG: Dialect = Dialect {
    command: "debug",
    about: "Start a parallel job with some of its ranks under gdb or pdb, each in a tmux pane.",
    sections: &[
        &DEBUGGING,
        &PROGRAMS,
        &slurm::RUN_RESOURCES,
        &mpi::RUN_PLACEMENT,
        &slurm::CLUSTER,
        &crate::hosts::HOSTS,
        &STDIO,
        &LIMITS,
        &common::SUPERVISION,
        &common::WIRE_UP,
        &common::PLAN,
    ],
    joins_letters: true,
    begin: |draft| {
        draft.request.debugging = Some(Debugging { ranks: vec![(0, 0)], debugger: None });
        Ok(())
    },
    finish,
};

const DEBUGGING: Section = Section {
    title: "Debugging",
    flags: &[
        Flag::new(&["--ranks"], Takes::One("LIST"), "The ranks to debug, as in 0,4-5 (default: 0)", |d, v| {
            let ranks = ranges::parse(v.text()?).map_err(|error| SyntaxError::new(error.to_string()))?;
            let count: u64 = ranks.iter().map(|&(first, last)| u64::from(last - first) + 1).sum();
            if !(1..=MOST_DEBUGGED).contains(&count) {
                return Err(format!("name 1 to {MOST_DEBUGGED} ranks, since each gets a pane").into());
            }
            d.request.debugging.get_or_insert_default().ranks = ranks;
            Ok(())
        }),
        Flag::new(&["--debugger"], Takes::One("NAME"), "gdb or pdb (default: pdb for Python, else gdb)", |d, v| {
            d.request.debugging.get_or_insert_default().debugger = Some(match v.text()? {
                "gdb" => Debugger::Gdb,
                "pdb" => Debugger::Pdb,
                _ => return Err("expected gdb or pdb".into()),
            });
            Ok(())
        }),
    ],
};

fn finish(draft: &mut Draft) -> Result<(), SyntaxError> {
    let mut folder = None;
    let is_one_of_several = draft.request.apps.len() > 1;
    for app in &mut draft.request.apps {
        app.count = app.count.or(is_one_of_several.then_some(1));
        folder = app.program.chdir.take().or(folder);
        app.program.chdir.clone_from(&folder);
    }
    let stdio = &mut draft.request.stdio;
    stdio.merge = stdio.stdout.file.is_some() && stdio.stderr.file.is_none() && !stdio.stderr.echo;
    slurm::finish_run(draft)?;
    mpi::finish_run(draft)
}

const PROGRAMS: Section = Section {
    title: "For the program that follows",
    flags: &[
        Flag::new(
            &["-n", "-np", "--ntasks"],
            Takes::One("N"),
            "Number of ranks (default: one on each host, or 1 for each of several programs)",
            |d, v| {
                d.app.count = Some(values::count(v.text()?)?);
                Ok(())
            },
        ),
        Flag::new(
            &["-c", "--cpus-per-task"],
            Takes::One("N"),
            "Cores for each rank (default: an equal share of all)",
            |d, v| {
                d.app.cpus_per_rank = Some(values::number(v.text()?, 1, MAX_CPUS)?);
                Ok(())
            },
        ),
        Flag::new(
            &["--env"],
            Takes::One("NAME=VALUE"),
            "Set a variable; before the first program, for all programs",
            |d, v| {
                let changes = if d.request.apps.is_empty() { &mut d.request.env } else { &mut d.app.program.env };
                changes.push(values::assignment(v.raw(0))?);
                Ok(())
            },
        ),
        Flag::new(
            &["-D", "--chdir"],
            Takes::One("DIR"),
            "Working folder; later programs keep it unless they name another",
            |d, v| {
                d.app.program.chdir = Some(v.raw(0).into());
                Ok(())
            },
        ),
    ],
};

const STDIO: Section = Section {
    title: "Input and output",
    flags: &[
        Flag::new(&["-l", "--label"], Takes::Nothing, "Start each line with its rank", |d, _| {
            d.request.stdio.label(Template::from(Field::Rank).text(": "));
            Ok(())
        }),
        Flag::new(&["--timestamps"], Takes::Nothing, "Start each line with the time, in UTC", |d, _| {
            d.request.stdio.timestamps = true;
            Ok(())
        }),
        Flag::new(
            &["-o", "--output"],
            Takes::One("PATTERN"),
            "Write stdout, and stderr unless --error is given, to files: %r is the rank, %l the local rank, %h the host, %n the node's number, and %3r pads with zeros; none discards, and - is the terminal",
            |d, v| redirect(&mut d.request.stdio.stdout, v.raw(0), file_pattern),
        ),
        Flag::new(&["-e", "--error"], Takes::One("PATTERN"), "Write stderr to files of its own", |d, v| {
            redirect(&mut d.request.stdio.stderr, v.raw(0), file_pattern)
        }),
        Flag::new(&["--stdin"], Takes::One("WHO"), "Who reads the input: a rank (default 0), all or none", |d, v| {
            d.request.stdio.input = values::input(v.text()?)?;
            Ok(())
        }),
    ],
};

/// Sends the stream to the files that `read` makes of the text, or for `-` to the caller's own stream.
pub(crate) fn redirect(
    output: &mut Output,
    text: &OsStr,
    read: impl FnOnce(&OsStr) -> Result<Template, SyntaxError>,
) -> Result<(), SyntaxError> {
    output.echo = values::is_terminal(text);
    output.file = if output.echo { None } else { Some(read(text)?) };
    Ok(())
}

pub(crate) fn file_pattern(text: &OsStr) -> Result<Template, SyntaxError> {
    if text == "none" { Ok("/dev/null".into()) } else { values::pattern(text, FILE_FIELDS) }
}

const LIMITS: Section = Section {
    title: "Limits",
    flags: &[Flag::new(
        &["-t", "--time"],
        Takes::One("LIMIT"),
        "End the job after this long: minutes, [DAYS-]HH:MM:SS, or with a unit as in 90s",
        |d, v| {
            d.request.supervision.time_limit = values::time_limit(v.text()?)?;
            Ok(())
        },
    )],
};
