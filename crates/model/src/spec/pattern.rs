//! Names of files that differ from run to run, as well as from rank to rank.

use crate::resources::RunId;
use crate::{Field, Template};
use serde::{Deserialize, Serialize};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

const MOST_DIGITS: u8 = 10;

/// The letters that stand for something about a rank in the name of its file.
pub const FILE_FIELDS: &[(char, Field)] = &[
    ('r', Field::Rank),
    ('t', Field::Rank),
    ('l', Field::LocalRank),
    ('h', Field::Host),
    ('N', Field::Host),
    ('n', Field::Node),
];

/// A path in which `%j` or `%A` is the job, `%a` the element, `%i` the run's own number and `%x` the name, beside
/// [`FILE_FIELDS`]. `%3a` pads with zeros, and `%%` is a percent sign.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FilePattern(#[serde(with = "crate::plain")] pub OsString);

/// What follows a percent sign in a pattern, and has no meaning there.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("'%{}' has no meaning", String::from_iter(*.0))]
pub struct BadPattern(Option<char>);

impl BadPattern {
    pub const HELP: &str = "use %j, %a, %x, %r, %l, %h or %n, or %% for a percent sign";
}

impl FilePattern {
    /// Fills in what concerns the run, and leaves what concerns its ranks.
    pub fn fill(&self, run: RunId, slurm_id: u64, name: Option<&str>) -> Result<Template, BadPattern> {
        let mut template = Template::default();
        let mut rest = self.0.as_bytes();
        while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
            template = template.text(OsStr::from_bytes(&rest[..percent]));
            let after = &rest[percent + 1..];
            let (digits, after) = after.split_at(after.iter().take_while(|byte| byte.is_ascii_digit()).count());
            let width = digits.iter().fold(0, |width, digit| (width * 10 + (digit - b'0')).min(MOST_DIGITS));
            let padded = |number: u64| format!("{number:00$}", usize::from(width));
            template = match after.first().map(|&byte| char::from(byte)) {
                Some('j' | 'A') => template.text(padded(run.job.0.into())),
                Some('i') => template.text(padded(slurm_id)),
                Some('a') => template.text(padded(run.element.unwrap_or(0).into())),
                Some('x') => template.text(name.unwrap_or("job")),
                Some('%') => template.text("%"),
                letter => {
                    let known = FILE_FIELDS.iter().find(|(known, _)| Some(*known) == letter);
                    template.padded(known.ok_or(BadPattern(letter))?.1, width)
                }
            };
            rest = &after[1..];
        }
        Ok(template.text(OsStr::from_bytes(rest)))
    }
}
