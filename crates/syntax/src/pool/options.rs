//! `muster submit` and `muster run --pool`: all that `muster run` takes, and the queue's flags.

use super::campaign::CAMPAIGN;
use super::commands;
use crate::flags::{Dialect, Draft, Flag, Section, Takes, Values};
use crate::run::RUN;
use crate::slurm::QUEUEING;
use crate::{Source, SyntaxError, values};
use muster_model::resources::JobId;
use muster_model::{BadPattern, FilePattern, Input, Stream};

pub const MOST_RETRIES: u32 = 1_000_000;
const OWN: [&Section; 4] = [&DETACHED, &CAMPAIGN, &JOB, &QUEUEING];

const SECTIONS: [&Section; OWN.len() + RUN.sections.len()] = {
    let mut sections = [&JOB; OWN.len() + RUN.sections.len()];
    let (own, others) = sections.split_at_mut(OWN.len());
    own.copy_from_slice(&OWN);
    others.copy_from_slice(RUN.sections);
    sections
};

pub static SUBMIT: Dialect = Dialect {
    command: "submit",
    about: "Queue a job in the pool, and print its id.",
    sections: &SECTIONS,
    finish,
    ..RUN
};

pub static ATTACHED: Dialect = Dialect {
    command: "run --pool",
    about: "Queue a job in the pool, and then run it as 'muster run' does.",
    sections: SECTIONS.split_at(2).1,
    finish: finish_attached,
    ..SUBMIT
};

fn finish(draft: &mut Draft) -> Result<(), SyntaxError> {
    commands::finish(draft)?;
    if draft.pool.max_fails.is_some() && draft.request.resources.queueing.array.is_none() {
        return Err(SyntaxError::new("--max-fails is for an array").help("add --array, --commands or --each-line"));
    }
    if draft.pool.is_script && draft.request.apps.len() > 1 {
        return Err(SyntaxError::new("--script starts one program").help("launch the others from inside it"));
    }
    (RUN.finish)(draft)?;
    draft.request.stdio.merge &= !draft.pool.parts_streams;
    Ok(())
}

fn finish_attached(draft: &mut Draft) -> Result<(), SyntaxError> {
    finish(draft)?;
    if draft.request.resources.queueing.array.is_some() || draft.pool.retries > 0 {
        let error = SyntaxError::new("an attached job runs once");
        return Err(error.help("use 'muster submit' for arrays, commands and retries"));
    }
    Ok(())
}

/// The one flag that `muster run` itself has.
pub const POOL: Section = Section {
    title: "The pool",
    flags: &[Flag::new(
        &["--pool"],
        Takes::Optional("DIR"),
        "Use the pool in this folder (default: MUSTER_POOL's). With it, 'muster run' waits its turn there and takes the flags of 'muster submit'",
        |d, v| {
            if d.dialect.command == RUN.command {
                return Err("it must come before the first program".into());
            }
            d.pool.folder = (!v.is_empty()).then(|| v.raw(0).into());
            Ok(())
        },
    )],
};

const DETACHED: Section = Section {
    title: "The pool",
    flags: &[
        Flag::new(&["--pool"], Takes::One("DIR"), "Use the pool in this folder (default: MUSTER_POOL's)", |d, v| {
            d.pool.folder = Some(v.raw(0).into());
            Ok(())
        }),
        Flag::new(&["--print-spec"], Takes::Nothing, "Print the job as the API takes it, and queue nothing", |d, _| {
            d.pool.prints_spec = true;
            Ok(())
        }),
        Flag::refused(&["--cluster", "--topology"], "a pool knows its own nodes"),
        Flag::new(&["--stdin"], Takes::One("none"), "A submitted job has no input but that of --input", |_, v| {
            match values::input(v.text()?)? {
                Input::None => Ok(()),
                _ => Err(SyntaxError::new("a submitted job has no input")
                    .help("name a file with --input, or use 'muster run --pool'")),
            }
        }),
    ],
};

fn stream(draft: &mut Draft, value: &Values, stream: Stream) -> Result<(), SyntaxError> {
    let pattern = match value.raw(0) {
        word if values::is_terminal(word) => None,
        word if word == "none" => Some(FilePattern("/dev/null".into())),
        word => Some(FilePattern(word.into())),
    };
    let file = pattern.as_ref().map(|pattern| pattern.fill(JobId(0).into(), 0, draft.pool.name.as_deref())).transpose();
    let file = file.map_err(|problem| SyntaxError::new(problem).help(BadPattern::HELP))?;
    match stream {
        Stream::Stdout => {
            draft.request.stdio.stdout.file = file;
            draft.pool.output = pattern;
        }
        Stream::Stderr => {
            draft.request.stdio.stderr.file = file;
            draft.pool.error = pattern;
            draft.pool.parts_streams = true;
        }
    }
    Ok(())
}

const JOB: Section = Section {
    title: "The job",
    flags: &[
        Flag::new(&["-J", "--job-name"], Takes::One("NAME"), "A name for listings, and for %x", |d, v| {
            d.pool.name = Some(v.text()?).filter(|name| !name.is_empty()).map(Into::into);
            Ok(())
        }),
        Flag::new(
            &["--commands"],
            Takes::One("FILE"),
            "In place of a program: a shell command on each line, each run as one element of an array, which counts them from 1; - is the standard input",
            |d, v| {
                let lines = commands::read(&Source::read(v.raw(0), d.process_env)?)?;
                commands::take(d, lines)
            },
        ),
        Flag::new(
            &["--script"],
            Takes::Nothing,
            "Start the program once; launches inside it use the job's resources and count. The text of a #! file is kept",
            |d, _| {
                d.pool.is_script = true;
                Ok(())
            },
        ),
        Flag::new(&["--retries"], Takes::One("N"), "Run it again up to N times if it fails", |d, v| {
            d.pool.retries = values::number(v.text()?, 0, MOST_RETRIES)?;
            Ok(())
        }),
        Flag::new(
            &["-o", "--output"],
            Takes::One("PATTERN"),
            "Write stdout, and stderr unless --error is given, to files and not to the pool's log: %j is the job, %a the array's element, %x the name, %r the rank, %l the local rank, %h the host, %n the node's number, and %3a pads with zeros; none discards, and - is the same as no file",
            |d, v| stream(d, v, Stream::Stdout),
        ),
        Flag::new(
            &["-e", "--error"],
            Takes::One("PATTERN"),
            "Write stderr to files of its own, named as for --output",
            |d, v| stream(d, v, Stream::Stderr),
        ),
        Flag::new(
            &["--test-only"],
            Takes::Nothing,
            "Say when and where the job would start, and queue nothing",
            |d, _| {
                d.request.resources.test_only = true;
                Ok(())
            },
        ),
        Flag::new(&["--json"], Takes::Nothing, "Print the id, the forecast or the plan as JSON", |d, _| {
            d.request.preview.json = true;
            Ok(())
        }),
        Flag::no_effect(&["--start-timeout"], Takes::One("SECONDS"), "the pool has reached its hosts already"),
        Flag::refused(
            &["--launcher", "--iface", "--host-timeout"],
            "the pool has reached its hosts already; 'muster pool start' takes this",
        ),
    ],
};
