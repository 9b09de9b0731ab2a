//! The flags for input, output and reports.

use crate::flags::Takes::{Nothing, One};
use crate::flags::{Draft, Flag, Section, Values};
use crate::run::redirect;
use crate::{SyntaxError, values};
use muster_model::{EnvChange, Field, Input, Stdio, Template};

const FIELDS: &[(char, Field)] = &[('r', Field::Rank), ('h', Field::Host), ('p', Field::Node)];

pub const OUTPUT: Section = Section {
    title: "Input and output",
    flags: &[
        Flag::new(&["-l", "-prepend-rank", "--label"], Nothing, "Start each line with [RANK]", |d, _| {
            d.request.stdio.label(Template::from("[").field(Field::Rank).text("] "));
            Ok(())
        }),
        Flag::new(&["--tag-output"], Nothing, "Start each line with [1,RANK]<STREAM>:", |d, _| output(d, "tag")),
        Flag::new(
            &["-prepend-pattern"],
            One("PATTERN"),
            "Start each line with this: %r is the rank, %h the host, %p the host's number",
            |d, v| values::pattern(v.raw(0), FIELDS).map(|label| d.request.stdio.label(label)),
        ),
        Flag::new(&["--timestamp-output", "-prepend-timestamp"], Nothing, "Start each line with the time", |d, _| {
            output(d, "timestamp")
        }),
        Flag::new(&["--merge-stderr-to-stdout"], Nothing, "Treat stderr as stdout", |d, _| output(d, "merge")),
        Flag::new(&["-outfile-pattern", "-outfile"], One("PATTERN"), "Write stdout to files", |d, v| {
            redirect(&mut d.request.stdio.stdout, v.raw(0), |text| values::pattern(text, FIELDS))
        }),
        Flag::new(&["-errfile-pattern", "-errfile"], One("PATTERN"), "Write stderr to files", |d, v| {
            redirect(&mut d.request.stdio.stderr, v.raw(0), |text| values::pattern(text, FIELDS))
        }),
        Flag::new(
            &["--output-filename", "--output-directory"],
            One("DIR"),
            "Copy the output to DIR/1/rank.RANK/stdout and stderr; DIR:nocopy writes only there",
            |d, v| output(d, &format!("dir={}", v.text()?)),
        ),
        Flag::new(
            &["--output"],
            One("LIST"),
            "Open MPI 5's list: tag, rank, timestamp, merge, dir=DIR and file=NAME, the last two perhaps with :nocopy",
            |d, v| v.text()?.split(',').try_for_each(|item| output(d, item)),
        ),
        Flag::new(
            &["--stream-buffering"],
            One("MODE"),
            "Open MPI's ranks buffer nothing (0), lines (1) or blocks (2)",
            |d, v| {
                let mode = values::number(v.text()?, 0, 2)?;
                d.request.env.push(EnvChange::set("OMPI_MCA_ompi_stream_buffering", mode.to_string()));
                Ok(())
            },
        ),
        Flag::new(&["--stdin"], One("WHO"), "Who reads the input: a rank (default 0), all or none", stdin),
        Flag::new(&["-nostdin"], Nothing, "The same as --stdin none", |d, _| {
            d.request.stdio.input = Input::None;
            Ok(())
        }),
        Flag::new(&["-allstdin"], Nothing, "The same as --stdin all", |d, _| {
            d.request.stdio.input = Input::All;
            Ok(())
        }),
    ],
};

pub const REPORTS: Section = Section {
    title: "Reports",
    flags: &[
        Flag::new(
            &[
                "--display-allocation",
                "--display-devel-allocation",
                "--display-devel-map",
                "--display-diffable-map",
                "--display-topo",
            ],
            Nothing,
            "The same as --report-bindings",
            report,
        ),
        Flag::new(&["--display"], One("LIST"), "Likewise, for allocation, bindings, map, topo and cpus", |d, v| {
            let is_known =
                |item: &str| ["alloc", "bind", "map", "topo", "cpus"].iter().any(|known| item.starts_with(known));
            if !v.text()?.to_ascii_lowercase().split(',').all(is_known) {
                return Err("expected allocation, bindings, map, topo or cpus".into());
            }
            report(d, v)
        }),
        Flag::new(&["--do-not-launch"], Nothing, "The same as --dry-run", |d, _| {
            d.request.preview.dry_run = true;
            Ok(())
        }),
    ],
};

pub fn report(draft: &mut Draft, _: &Values) -> Result<(), SyntaxError> {
    draft.request.preview.report = true;
    Ok(())
}

pub fn stdin(draft: &mut Draft, values: &Values) -> Result<(), SyntaxError> {
    values::input(values.text()?).map(|input| draft.request.stdio.input = input)
}

/// One item of Open MPI 5's `--output`.
pub fn output(draft: &mut Draft, item: &str) -> Result<(), SyntaxError> {
    let mut item = item;
    let mut echo = true;
    while let Some((before, qualifier)) = item.rsplit_once(':') {
        match &*qualifier.to_ascii_lowercase() {
            "nocopy" => echo = false,
            "copy" | "raw" => {}
            _ => break,
        }
        item = before;
    }
    let (name, path) = item.split_once('=').unwrap_or((item, ""));
    let Stdio { stdout, stderr, merge, timestamps, .. } = &mut draft.request.stdio;
    for (output, stream) in [(stdout, "stdout"), (stderr, "stderr")] {
        let around_rank = |before: &str, after: String| Some(Template::from(before).field(Field::Rank).text(after));
        match (&*name.to_ascii_lowercase(), path.is_empty()) {
            ("tag" | "tag-detailed" | "tag-fullname", true) => {
                output.label = around_rank("[1,", format!("]<{stream}>: "))
            }
            ("rank", true) => output.label = around_rank("[", format!("]<{stream}>: ")),
            ("timestamp", true) => *timestamps = true,
            ("merge" | "merge-stderr-to-stdout", true) => *merge = true,
            ("-", true) => output.file = None,
            ("dir" | "directory" | "file" | "filename", false) if values::is_terminal(path.as_ref()) => {
                output.file = None
            }
            ("dir" | "directory", false) => {
                output.file = around_rank(&format!("{path}/1/rank."), format!("/{stream}"));
                output.echo = echo;
            }
            ("file" | "filename", false) => {
                output.file = around_rank(&format!("{path}.1."), format!(".{}", &stream[3..]));
                output.echo = echo;
            }
            ("" | "raw", true) => {}
            _ => {
                return Err(format!("'{item}' is not one of tag, rank, timestamp, merge, dir=DIR and file=NAME").into());
            }
        }
    }
    Ok(())
}
