//! `muster manuals DIR`: man pages and shell completions, from clap's commands and the dialects' option tables.

use crate::error::Error;
use clap::{Arg, ArgAction, Command, CommandFactory, ValueHint};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use muster_model::{printable, status};
use muster_syntax::flags::{Dialect, FlagEffect, Takes};
use muster_syntax::help;
use muster_syntax::pool::{SALLOC, SBATCH, SUBMIT};
use std::path::{Path, PathBuf};
use std::{collections::HashSet, fs, io};

/// Where each shell looks, below a `share` folder.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/muster"),
    (Shell::Fish, "fish/vendor_completions.d/muster.fish"),
    (Shell::Zsh, "zsh/site-functions/_muster"),
];

#[derive(clap::Args)]
pub struct Options {
    /// A share folder, such as ~/.local/share; it is made if it is missing
    dir: PathBuf,
}

impl Options {
    pub fn run(self) -> Result<u8, Error> {
        let mut muster = public_commands();
        for (shell, path) in COMPLETIONS {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut muster, "muster", &mut script);
            write(&self.dir.join(path), &script)?;
        }
        write_pages(&muster, &self.dir.join("man/man1")).map(|()| status::SUCCESS)
    }
}

fn dialect_of(command: &Command) -> Option<&'static Dialect> {
    crate::dialects().chain([&SUBMIT, &SBATCH, &SALLOC]).find(|dialect| dialect.command == command.get_name())
}

fn public_commands() -> Command {
    let muster = super::Cli::command();
    let public = muster.get_subcommands().filter(|command| !command.is_hide_set());
    let described = |command: &Command| match dialect_of(command) {
        Some(dialect) => with_flags(dialect).about(command.get_about().cloned().unwrap_or_default()),
        None => command.clone(),
    };
    Command::new("muster")
        .version(env!("CARGO_PKG_VERSION"))
        .about(muster.get_about().cloned().unwrap_or_default())
        .disable_help_subcommand(true)
        .subcommands(public.map(described))
}

/// The flags that do something, as clap would know them. Every dialect takes a long name with two dashes.
fn with_flags(dialect: &'static Dialect) -> Command {
    let mut command = Command::new(dialect.command).disable_help_flag(true).disable_version_flag(true);
    let mut taken = HashSet::new();
    for (flag, name) in dialect.flags().flat_map(|flag| flag.names.iter().map(move |name| (flag, name))) {
        let name = name.trim_start_matches('-');
        if !taken.insert(name) || !matches!(flag.effect, FlagEffect::Apply(_)) {
            continue;
        }
        let arg = match name.parse::<char>() {
            Ok(letter) => Arg::new(name).short(letter),
            Err(_) => Arg::new(name).long(name),
        };
        command = command.arg(match flag.takes {
            Takes::Nothing | Takes::Optional(_) => arg.help(flag.help).action(ArgAction::Count),
            Takes::One(value) => arg.help(flag.help).action(ArgAction::Append).value_name(value),
            Takes::Two(..) | Takes::Pair => arg.help(flag.help).action(ArgAction::Append).num_args(2),
        });
    }
    command.arg(Arg::new("PROGRAM").num_args(1..).trailing_var_arg(true).value_hint(ValueHint::CommandWithArguments))
}

fn write_pages(command: &Command, folder: &Path) -> Result<(), Error> {
    let man = Man::new(command.clone()).source(concat!("muster ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    match dialect_of(command) {
        Some(dialect) => dialect_page(&man, dialect, &mut page),
        None => man.render(&mut page),
    }
    .map_err(Error::internal)?;
    write(&folder.join(man.get_filename()), &page)?;
    command.get_subcommands().try_for_each(|inner| write_pages(inner, folder))
}

/// Unlike clap's page, it keeps the table's sections and spellings such as `-np`.
fn dialect_page(man: &Man, dialect: &Dialect, page: &mut Vec<u8>) -> io::Result<()> {
    man.render_title(page)?;
    man.render_name_section(page)?;
    let mut roff = Roff::new();
    let usage = [bold(format!("muster {}", dialect.command)), roman(format!(" {}", help::usage(dialect)))];
    roff.control("SH", ["SYNOPSIS"]).text(usage).control("SH", ["DESCRIPTION"]).text([roman(dialect.about)]);
    roff.control("SH", ["OPTIONS"]);
    for section in dialect.sections {
        roff.control("SS", [section.title]);
        for (spelling, meaning) in help::rows(dialect, section) {
            roff.control("TP", []).text([bold(spelling)]).text([roman(meaning)]);
        }
    }
    roff.control("SH", ["SEE ALSO"]).text([bold("muster"), roman("(1)")]).to_writer(page)
}

fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, bytes));
    written.map_err(|error| Error::refused(format!("cannot write '{}': {error}", printable(path))))
}
