//! The flags that all commands of the pool share.

use crate::error::{Error, answer};
use crate::pool::client::Pool;
use crate::pool::lookup;
use muster_pool::folder::Folder;
use serde::Serialize;
use std::path::PathBuf;

/// The flags of every command that speaks to a pool.
#[derive(clap::Args)]
pub struct PoolFlags {
    /// The pool's folder (default: MUSTER_POOL's, or else ~/.local/state/muster/pool)
    #[arg(long, value_name = "DIR")]
    pub pool: Option<PathBuf>,
    /// Answer in JSON
    #[arg(long)]
    pub json: bool,
}

impl PoolFlags {
    pub fn folder(&self) -> Result<Folder, Error> {
        lookup::folder(self.pool.as_deref())
    }

    pub fn open(&self) -> Result<Pool, Error> {
        Pool::open(self.folder()?)
    }

    /// Prints the value under `--json`, and otherwise the text, if there is any.
    pub fn print(&self, value: &impl Serialize, text: &str) -> Result<u8, Error> {
        answer(|out| {
            if self.json {
                serde_json::to_writer(&mut *out, value)?;
                writeln!(out)
            } else if text.is_empty() {
                Ok(())
            } else {
                writeln!(out, "{text}")
            }
        })
    }
}
