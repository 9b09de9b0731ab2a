//! The flags that only `muster submit` has, for scripts that queue many jobs.

use super::commands;
use crate::flags::{Flag, Section, Takes};
use crate::{Source, SyntaxError, values};
use muster_model::resources::JobId;
use muster_model::{BadPattern, FilePattern};

pub(super) const CAMPAIGN: Section = Section {
    title: "Campaigns",
    flags: &[
        Flag::new(&["-W", "--wait"], Takes::Nothing, "Wait for the job, and end with its status", |d, _| {
            d.pool.batch.options.waits = true;
            Ok(())
        }),
        Flag::new(
            &["--key"],
            Takes::One("NAME"),
            "If the pool has a job with this key, print its id and queue nothing; a different job is refused",
            |d, v| {
                d.pool.key = Some(v.text()?.into());
                Ok(())
            },
        ),
        Flag::new(
            &["--max-fails"],
            Takes::One("N"),
            "Cancel the array's waiting elements when N have failed",
            |d, v| {
                d.pool.max_fails = Some(values::number(v.text()?, 1, u32::MAX)?);
                Ok(())
            },
        ),
        Flag::new(
            &["--each-line"],
            Takes::One("FILE"),
            "Run the program once for each line, as an array. The line takes the place of {} in the arguments, the folder and the names of files, and is in MUSTER_ARRAY_LINE; - is the standard input",
            |d, v| {
                let lines = commands::read_values(&Source::read(v.raw(0), d.process_env)?)?;
                commands::take(d, lines)
            },
        ),
        Flag::new(
            &["-i", "--input"],
            Takes::One("PATTERN"),
            "Each rank reads this file as its stdin; it is named as for --output",
            |d, v| {
                let pattern = FilePattern(v.raw(0).into());
                if values::is_terminal(v.raw(0)) {
                    return Err(SyntaxError::new("a submitted job has no terminal").help("name a file"));
                }
                pattern.fill(JobId(0).into(), 0, None).map_err(|it| SyntaxError::new(it).help(BadPattern::HELP))?;
                d.pool.input = Some(pattern);
                Ok(())
            },
        ),
        Flag::new(
            &["-D", "--chdir"],
            Takes::One("DIR"),
            "Working folder; later programs keep it unless they name another. In an array it takes %j, %a and %x",
            |d, v| {
                d.app.program.chdir = Some(v.raw(0).into());
                Ok(())
            },
        ),
    ],
};
