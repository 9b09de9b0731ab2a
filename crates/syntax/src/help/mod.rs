//! A dialect's option table as help text and as Markdown.

mod choices;
mod guide;
#[cfg(test)]
mod tests;

pub use choices::choices;
pub use guide::{Example, Guide, example, guide};

use crate::flags::{Dialect, Flag, FlagEffect, Section, Takes};
use std::fmt::Write;

/// In a narrower terminal, each meaning stands below its flag.
const NARROWEST_TABLE: usize = 60;
/// Where the flags' meanings begin.
const MEANING_COLUMN: usize = 28;

pub(crate) fn placeholder(takes: Takes) -> String {
    match takes {
        Takes::Nothing | Takes::Optional("") => String::new(),
        Takes::One(value) => format!(" {value}"),
        Takes::Two(first, second) => format!(" {first} {second}"),
        Takes::Optional(value) => format!("[={value}]"),
        Takes::Pair => " NAME VALUE".into(),
    }
}

fn named(dialect: &Dialect, name: &str) -> Option<&'static Flag> {
    dialect.find(name.trim_start_matches('-').as_bytes())
}

/// What the flag does in this dialect.
pub fn meaning(dialect: &Dialect, flag: &Flag) -> String {
    let own = guide(dialect).meanings.iter().find(|(name, _)| flag.names.contains(name));
    match (own, flag.effect) {
        (Some((_, text)), _) => (*text).into(),
        (None, FlagEffect::Apply(_)) => flag.help.into(),
        (None, FlagEffect::None) => format!("No effect: {}", flag.help),
        (None, FlagEffect::Refused) => format!("Refused: {}", flag.help),
    }
}

/// The flag's spelling and meaning, less the names that an earlier flag of the dialect has taken.
fn row(dialect: &Dialect, flag: &Flag) -> Option<(String, String)> {
    let is_own = |name: &&str| named(dialect, name).is_some_and(|found| found.help == flag.help);
    let names: Vec<&str> = flag.names.iter().copied().filter(is_own).collect();
    (!names.is_empty()).then(|| (names.join(", ") + &placeholder(flag.takes), meaning(dialect, flag)))
}

pub fn rows(dialect: &Dialect, section: &Section) -> Vec<(String, String)> {
    section.flags.iter().filter_map(|flag| row(dialect, flag)).collect()
}

fn shown_sections(dialect: &Dialect) -> impl Iterator<Item = &&Section> {
    dialect.sections.iter().filter(|section| !rows(dialect, section).is_empty())
}

/// Lines of at most `columns`, which part only at spaces, so that flags stay whole.
pub fn wrap(text: &str, columns: usize, first_indent: &str, indent: &str) -> String {
    let options = textwrap::Options::new(columns).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(text, options.initial_indent(first_indent).subsequent_indent(indent)) + "\n"
}

/// Names on the left, and their meanings from column `start` on.
pub fn table(rows: &[(String, String)], start: usize, columns: usize) -> String {
    let start = if columns < NARROWEST_TABLE { start.min(6) } else { start };
    let (mut text, indent) = (String::new(), " ".repeat(start));
    for (name, meaning) in rows {
        if name.len() + 4 > start {
            text += &wrap(name, columns, "  ", "  ");
            text += &wrap(meaning, columns, &indent, &indent);
        } else {
            text += &wrap(meaning, columns, &format!("  {name:0$}", start - 2), &indent);
        }
    }
    text
}

/// A command is never broken, so that it can be copied.
pub fn examples(examples: &[Example], columns: usize) -> String {
    let one =
        |Example { purpose, line }: &Example| format!("{}  muster {line}\n", wrap(purpose, columns, "  # ", "  # "));
    format!("Examples:\n{}", String::from_iter(examples.iter().map(one)))
}

fn opening(dialect: &Dialect, columns: usize) -> String {
    let usage = format!("Usage: muster {} {}", dialect.command, guide(dialect).usage);
    format!("{}\n{}", wrap(dialect.about, columns, "", ""), wrap(&usage, columns, "", "       "))
}

/// The answer to `-h`.
pub fn short(dialect: &Dialect, columns: usize) -> String {
    let Guide { common, examples: shown, .. } = guide(dialect);
    let rows = Vec::from_iter(common.iter().filter_map(|name| row(dialect, named(dialect, name)?)));
    let more = wrap(&format!("'muster {} --help' lists every option.", dialect.command), columns, "", "");
    let (opening, table) = (opening(dialect, columns), table(&rows, MEANING_COLUMN, columns));
    format!("{opening}\nCommon options:\n{table}\n{}\n{more}", examples(shown, columns))
}

/// The answer to `--help`.
pub fn text(dialect: &Dialect, columns: usize) -> String {
    let mut text = opening(dialect, columns);
    for section in shown_sections(dialect) {
        let title = wrap(&format!("{}:", section.title), columns, "", "");
        let _ = write!(text, "\n{title}{}", table(&rows(dialect, section), MEANING_COLUMN, columns));
    }
    format!("{text}\n{}", examples(guide(dialect).examples, columns))
}

/// `-h`, for the dialects' tables.
pub(crate) const SHORT: Flag = Flag::new(&["-h"], Takes::Nothing, "Print the common options, with examples", |d, _| {
    d.answer = Some(short(d.dialect, d.process_env.columns()));
    Ok(())
});

/// `--help`, under these names.
pub(crate) const fn long(names: &'static [&'static str]) -> Flag {
    Flag::new(names, Takes::Nothing, "Print every option", |d, _| {
        d.answer = Some(text(d.dialect, d.process_env.columns()));
        Ok(())
    })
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
