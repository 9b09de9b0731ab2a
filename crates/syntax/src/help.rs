//! A dialect's option table as help text and as Markdown.

use crate::flags::{Dialect, Flag, FlagEffect, Section, Takes};
use std::fmt::Write;

const WIDTH: usize = 100;
const HELP_COLUMN: usize = 34;

/// What follows the command's name.
pub fn usage(dialect: &Dialect) -> &'static str {
    match dialect.command {
        "sbatch" => "[OPTIONS] [SCRIPT [ARGS]]",
        "salloc" => "[OPTIONS] [COMMAND [ARGS]]",
        _ => "[OPTIONS] PROGRAM [ARGS] [: [OPTIONS] PROGRAM [ARGS]]...",
    }
}

pub(crate) fn placeholder(takes: Takes) -> String {
    match takes {
        Takes::Nothing | Takes::Optional("") => String::new(),
        Takes::One(value) => format!(" {value}"),
        Takes::Two(first, second) => format!(" {first} {second}"),
        Takes::Optional(value) => format!("[={value}]"),
        Takes::Pair => " NAME VALUE".into(),
    }
}

/// Each flag's spelling and meaning, less the names that an earlier flag of the dialect has taken.
pub fn rows(dialect: &Dialect, section: &Section) -> Vec<(String, String)> {
    let row = |flag: &Flag| {
        let is_own = |name: &&str| {
            dialect.find(name.trim_start_matches('-').as_bytes()).is_some_and(|found| found.help == flag.help)
        };
        let names: Vec<&str> = flag.names.iter().copied().filter(is_own).collect();
        let kind = match flag.effect {
            FlagEffect::Apply(_) => "",
            FlagEffect::None => "No effect: ",
            FlagEffect::Refused => "Refused: ",
        };
        (!names.is_empty()).then(|| (names.join(", ") + &placeholder(flag.takes), format!("{kind}{}", flag.help)))
    };
    section.flags.iter().filter_map(row).collect()
}

fn shown_sections(dialect: &Dialect) -> impl Iterator<Item = &&Section> {
    dialect.sections.iter().filter(|section| !rows(dialect, section).is_empty())
}

pub fn text(dialect: &Dialect) -> String {
    let Dialect { command, about, .. } = dialect;
    let about = textwrap::fill(about, WIDTH);
    let mut text = format!("{about}\n\nUsage: muster {command} {}\n", usage(dialect));
    for section in shown_sections(dialect) {
        let _ = writeln!(text, "\n{}:", section.title);
        for (spelling, meaning) in rows(dialect, section) {
            let mut margin = format!("  {spelling}");
            if margin.len() + 2 > HELP_COLUMN {
                let _ = writeln!(text, "{}", std::mem::take(&mut margin));
            }
            for line in textwrap::wrap(&meaning, WIDTH - HELP_COLUMN) {
                let _ = writeln!(text, "{:HELP_COLUMN$}{line}", std::mem::take(&mut margin));
            }
        }
    }
    text
}

/// The reference page that `docs/options/` holds for the dialect.
pub fn markdown(dialect: &Dialect) -> String {
    let Dialect { command, about, .. } = dialect;
    let mut page = format!("# Options of `muster {command}`\n\n<!-- Generated from the option table. -->\n\n{about}\n");
    for section in shown_sections(dialect) {
        let _ = writeln!(page, "\n## {}\n\n| Option | Meaning |\n|---|---|", section.title);
        for (spelling, meaning) in rows(dialect, section) {
            let _ = writeln!(page, "| `{}` | {} |", spelling.replace('|', "\\|"), meaning.replace('|', "\\|"));
        }
    }
    page
}
