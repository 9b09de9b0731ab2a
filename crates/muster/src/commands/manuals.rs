//! `muster manuals DIR`: man pages and shell completions, from clap's commands and the dialects' option tables.

use super::completions;
use super::help::{dialect_of, examples_of};
use crate::error::{Error, answer};
use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use muster_model::{printable, status};
use muster_syntax::flags::Dialect;
use muster_syntax::help::{self, Example};
use std::path::{Path, PathBuf};
use std::{fs, io};

#[derive(clap::Args)]
pub struct Options {
    /// A share folder, such as ~/.local/share; it is made if it is missing
    dir: PathBuf,
    /// List the files in JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    pub fn run(self) -> Result<u8, Error> {
        let mut muster = public(&super::Cli::command()).version(env!("CARGO_PKG_VERSION"));
        let scripts = completions::scripts(muster.clone());
        let mut files = Vec::from(scripts.map(|(path, script)| (self.dir.join(path), script)));
        muster.build();
        add_pages(&muster, "", &self.dir.join("man/man1"), &mut files)?;
        files.iter().try_for_each(|(path, bytes)| write(path, bytes))?;
        if !self.json {
            return Ok(status::SUCCESS);
        }
        let paths = Vec::from_iter(files.iter().map(|(path, _)| path.to_string_lossy()));
        answer(|out| writeln!(out, "{}", serde_json::json!({"files": paths})))
    }
}

/// Without the commands that only muster itself runs, which clap's completions would offer although they are hidden.
fn public(command: &Command) -> Command {
    if !command.has_subcommands() {
        return command.clone();
    }
    Command::new(&*command.get_name().to_owned().leak())
        .about(command.get_about().cloned().unwrap_or_default())
        .disable_help_subcommand(true)
        .args(command.get_arguments().cloned())
        .subcommands(command.get_subcommands().filter(|inner| !inner.is_hide_set()).map(public))
}

/// `path` has the words after `muster`.
fn add_pages(command: &Command, path: &str, folder: &Path, files: &mut Vec<(PathBuf, Vec<u8>)>) -> Result<(), Error> {
    let man = Man::new(command.clone()).source(concat!("muster ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    match dialect_of(path) {
        Some(dialect) => dialect_page(&man, dialect, &mut page),
        None => man.render(&mut page),
    }
    .and_then(|()| closing(path).to_writer(&mut page))
    .map_err(Error::internal)?;
    files.push((folder.join(man.get_filename()), page));
    let add_inner =
        |inner: &Command| add_pages(inner, format!("{path} {}", inner.get_name()).trim_start(), folder, files);
    command.get_subcommands().try_for_each(add_inner)
}

fn closing(path: &str) -> Roff {
    let (mut roff, examples) = (Roff::new(), examples_of(path));
    if !examples.is_empty() {
        roff.control("SH", ["EXAMPLES"]);
    }
    for Example { purpose, line } in examples {
        roff.control("TP", []).text([bold(format!("muster {line}"))]).text([roman(*purpose)]);
    }
    if !path.is_empty() {
        roff.control("SH", ["SEE ALSO"]).text([bold("muster"), roman("(1)")]);
    }
    roff
}

/// Unlike clap's page, it keeps the table's sections and spellings such as `-np`.
fn dialect_page(man: &Man, dialect: &Dialect, page: &mut Vec<u8>) -> io::Result<()> {
    man.render_title(page)?;
    man.render_name_section(page)?;
    let mut roff = Roff::new();
    let usage = [bold(format!("muster {}", dialect.command)), roman(format!(" {}", help::guide(dialect).usage))];
    roff.control("SH", ["SYNOPSIS"]).text(usage).control("SH", ["DESCRIPTION"]).text([roman(dialect.about)]);
    roff.control("SH", ["OPTIONS"]);
    for section in dialect.sections {
        roff.control("SS", [section.title]);
        for (spelling, meaning) in help::rows(dialect, section) {
            roff.control("TP", []).text([bold(spelling)]).text([roman(meaning)]);
        }
    }
    roff.to_writer(page)
}

fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, bytes));
    written.map_err(|error| Error::refused(format!("cannot write '{}': {error}", printable(path))))
}
