//! The tasks' input and output.

use crate::flags::{Draft, Flag, Section, Takes, Values};
use crate::{SyntaxError, values};
use muster_model::resources::Demand;
use muster_model::{Field, Input, Rank, Template, job_env};
use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

pub(super) const STREAMS: Section = Section {
    title: "Input and output",
    flags: &[
        Flag::new(&["-l", "--label"], Takes::Nothing, "Start each line with its task's number", |d, _| {
            d.request.stdio.label(Template::from(Field::AlignedRank).text(": "));
            Ok(())
        }),
        Flag::new(
            &["-i", "--input"],
            Takes::One("FROM"),
            "all (the default), none, a task's number, or a file's pattern",
            note::<0>,
        ),
        Flag::new(
            &["-o", "--output"],
            Takes::One("PATTERN"),
            "Write stdout, and stderr unless --error is given, to files: %t is the task, %n the node's number, %N its name, %j the job, %s the step, %J both, %x the job's name, %u the user, and %3t pads with zeros; none discards, - is the terminal, and a task's number shows only that task's",
            note::<1>,
        ),
        Flag::new(&["-e", "--error"], Takes::One("PATTERN"), "Write stderr to files of its own", note::<2>),
        Flag::new(
            &["--open-mode"],
            Takes::One("MODE"),
            "append to existing files, or truncate them (the default)",
            |d, v| {
                d.slurm.names_open_mode = true;
                d.request.stdio.append = crate::slurm::values::appends(v.text()?)?;
                Ok(())
            },
        ),
        Flag::new(
            &["-u", "--unbuffered"],
            Takes::Nothing,
            "Make each task's stdout a terminal, so that it buffers no more than a line",
            |d, _| {
                d.request.stdio.unbuffered = true;
                Ok(())
            },
        ),
        Flag::new(&["--pty"], Takes::Nothing, "Run task 0 in a terminal of its own", |d, _| {
            d.request.stdio.terminal = true;
            Ok(())
        }),
    ],
};

fn note<const STREAM: usize>(draft: &mut Draft, value: &Values) -> Result<(), SyntaxError> {
    draft.slurm.streams[STREAM] = Some(value.raw(0).into());
    Ok(())
}

pub(super) fn finish(draft: &mut Draft) -> Result<(), SyntaxError> {
    let [input, output, error] = std::mem::take(&mut draft.slurm.streams);
    if draft.request.stdio.terminal && (input.is_some() || output.is_some() || error.is_some()) {
        return Err(SyntaxError::new("--pty takes all three streams").help("leave out --input, --output and --error"));
    }
    let is_lone_task = |demand: Demand| match demand.tasks {
        Some(tasks) => tasks == 1,
        None if demand.nodes.is_none() && demand.required.is_empty() && draft.request.placement.hosts.len() > 1 => {
            false
        }
        None => demand.tasks_on(demand.nodes.map_or(1, |nodes| nodes.max).max(demand.required.len() as u32)) == 1,
    };
    draft.request.stdio.input = match input.as_ref().filter(|text| !values::is_terminal(text)) {
        Some(text) => match text.to_str().and_then(|text| values::input(text).ok()) {
            Some(reader) => reader,
            None => Input::File(pattern(text, draft).map_err(|error| error.within("--input"))?),
        },
        // A lone task is handed the input itself, so that what it does not read stays with the caller.
        None if draft.request.stdio.terminal
            || matches!(&draft.request.apps[..], [app] if is_lone_task(Demand::of(app))) =>
        {
            Input::Rank(Rank(0))
        }
        None => Input::All,
    };
    draft.request.stdio.stdout.file = file(output.as_deref(), draft).map_err(|error| error.within("--output"))?;
    draft.request.stdio.stderr.file = file(error.as_deref(), draft).map_err(|error| error.within("--error"))?;
    draft.request.stdio.stdout.only = task(output.as_deref());
    draft.request.stdio.stderr.only = task(error.as_deref().or(output.as_deref()));
    draft.request.stdio.merge = draft.request.stdio.stdout.file.is_some() && (error.is_none() || error == output);
    Ok(())
}

fn task(text: Option<&OsStr>) -> Option<Rank> {
    text?.to_str()?.parse().ok().map(Rank)
}

fn file(text: Option<&OsStr>, draft: &Draft) -> Result<Option<Template>, SyntaxError> {
    let Some(text) = text.filter(|text| !values::is_terminal(text)) else { return Ok(None) };
    match text.to_str().and_then(|text| values::input(text).ok()) {
        Some(Input::None) => Ok(Some("/dev/null".into())),
        Some(_) => Ok(None),
        None => pattern(text, draft).map(Some),
    }
}

/// The job's id and the step's number are not known until the step starts.
const FIELDS: [(char, Field); 6] = [
    ('t', Field::Rank),
    ('n', Field::Node),
    ('N', Field::Host),
    ('j', Field::Job),
    ('A', Field::ArrayJob),
    ('s', Field::Step),
];

/// Fills in what is known already, and leaves the rest to the reader of patterns.
fn pattern(text: &OsStr, draft: &Draft) -> Result<Template, SyntaxError> {
    let text = text.as_bytes();
    if text.contains(&b'\\') {
        return Ok(OsStr::from_bytes(&Vec::from_iter(text.iter().copied().filter(|&byte| byte != b'\\'))).into());
    }
    let step = draft.request.resources.step.clone().unwrap_or_default();
    let var = |name| draft.process_env.var(name).map(|value| value.to_string_lossy().into_owned());
    let mut filled = Vec::new();
    let mut rest = text;
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        let letter_at = percent + 1 + rest[percent + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let width =
            String::from_utf8_lossy(&rest[percent + 1..letter_at]).parse().map_or(0, |width: usize| width.min(10));
        let fixed = match rest.get(letter_at) {
            Some(b'A') => var("SLURM_ARRAY_JOB_ID").map(|id| format!("{id:0>width$}")),
            Some(b'a') => {
                let element = var(job_env::ARRAY_INDEX).or(var("SLURM_ARRAY_TASK_ID"));
                Some(format!("{:0>width$}", element.unwrap_or("0".into())))
            }
            Some(b'x') => Some(var(job_env::JOB_ID).and(var("SLURM_JOB_NAME")).unwrap_or(step.name.clone())),
            Some(b'u') => Some(var("USER").or(var("LOGNAME")).ok_or("%u needs the variable USER")?),
            _ => None,
        };
        let (through_letter, after) = rest.split_at((letter_at + 1).min(rest.len()));
        match fixed {
            Some(fixed) => filled.extend(rest[..percent].iter().chain(fixed.replace('%', "%%").as_bytes())),
            None if through_letter.ends_with(b"J") => filled.extend(rest[..letter_at].iter().chain(b"j.%s")),
            None => filled.extend(through_letter),
        }
        rest = after;
    }
    filled.extend(rest);
    values::pattern(OsStr::from_bytes(&filled), &FIELDS)
        .map_err(|error| error.help("use %t, %n, %N, %j, %s, %J, %A, %a, %x, %u, or %% for a percent sign"))
}
