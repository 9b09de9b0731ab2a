//! The flags and variables that shape a listing of squeue or sinfo.

use crate::error::{Error, answer};
use crate::render::slurm::Site;
use crate::render::slurm::fields::{Listing, Row};
use crate::render::slurm::layout::{Layout, SortOrder};
use muster_model::status;
use std::time::Duration;

/// The flags that squeue and sinfo share.
#[derive(clap::Args)]
pub struct ListingOptions {
    /// Leave out the header
    #[arg(short = 'h', long)]
    pub noheader: bool,
    /// The columns by their letters, as in '%.10i %j'
    #[arg(short = 'o', long, allow_hyphen_values = true)]
    format: Option<String>,
    /// The columns by their names, as in JobID:.10,Name
    #[arg(short = 'O', long = "Format", value_name = "FORMAT")]
    named_format: Option<String>,
    /// Sort by these letters; a minus sign turns one round
    #[arg(short = 'S', long, value_name = "KEYS", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Show more
    #[arg(short, long)]
    pub long: bool,
    /// List again and again, with so many seconds between
    #[arg(short, long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    iterate: Option<u32>,
    /// Only these partitions
    #[arg(short, long, visible_alias = "partitions", value_name = "NAMES", value_delimiter = ',')]
    pub partition: Vec<String>,
    /// List the fields, each with its letter
    #[arg(long, visible_alias = "helpFormat")]
    helpformat: bool,
    /// No effect: no partition is hidden
    #[arg(short, long, visible_alias = "hide")]
    all: bool,
    /// No effect: sizes are shown as they were given
    #[arg(long)]
    noconvert: bool,
    /// Print this help
    #[arg(long, visible_alias = "usage", action = clap::ArgAction::Help)]
    help: (),
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The flag's list, or else the variable's.
pub fn list_or(given: &[String], name: &str) -> Vec<String> {
    let of_variable = || variable(name).iter().flat_map(|list| list.split(',')).map(Into::into).collect();
    if given.is_empty() { of_variable() } else { given.iter().filter(|item| !item.is_empty()).cloned().collect() }
}

impl ListingOptions {
    /// `prefix` begins the command's variables, and `usual` is the format without any.
    pub fn layout(&self, listing: Listing, prefix: &str, usual: &str) -> Result<Layout, Error> {
        let by_letters = |format: &str| Layout::by_letters(listing, format);
        let by_names = |format: &str| Layout::by_names(listing, format);
        let given = self.format.as_deref().map(by_letters).or(self.named_format.as_deref().map(by_names));
        let set = || {
            variable(&format!("{prefix}_FORMAT"))
                .map(|it| by_letters(&it))
                .or(variable(&format!("{prefix}_FORMAT2")).map(|it| by_names(&it)))
        };
        given.or_else(|| set().filter(|_| !self.long)).unwrap_or_else(|| by_letters(usual)).map_err(Error::refused)
    }

    pub fn sort_order(&self, listing: Listing, prefix: &str) -> Result<Option<SortOrder>, Error> {
        let keys = self.sort.clone().or_else(|| variable(&format!("{prefix}_SORT")));
        keys.map(|keys| SortOrder::read(listing, &keys)).transpose().map_err(Error::refused)
    }

    /// Lists once, or for ever.
    pub fn repeat(&self, listing: Listing, list: impl Fn() -> Result<(), Error>) -> Result<u8, Error> {
        if self.helpformat {
            let letter = |letter: Option<char>| letter.map_or("  ".into(), |letter| format!("%{letter}"));
            return answer(|out| {
                listing.fields().try_for_each(|it| writeln!(out, "{} {}", letter(it.letter), it.name()))
            });
        }
        list()?;
        while let Some(seconds) = self.iterate {
            answer(|out| writeln!(out))?;
            std::thread::sleep(Duration::from_secs(seconds.into()));
            list()?;
        }
        Ok(status::SUCCESS)
    }

    pub fn print(&self, layout: &Layout, rows: &[Row], site: &Site) -> Result<(), Error> {
        let printed = answer(|out| {
            if !self.noheader && (self.long || self.iterate.is_some()) {
                writeln!(out, "{}", site.date_line())?;
            }
            let header = (!self.noheader).then(|| layout.header());
            header
                .into_iter()
                .chain(rows.iter().map(|row| layout.row(row)))
                .try_for_each(|line| out.write_all(line.as_bytes()))
        });
        printed.map(drop)
    }
}
