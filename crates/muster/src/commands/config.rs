//! `muster config`.

use crate::error::{Error, answer};
use crate::render::table;
use crate::this_process::ThisProcess;
use muster_model::Overrides;

pub fn print() -> Result<u8, Error> {
    let resolved = muster_syntax::config::resolve(&Overrides::default(), &ThisProcess)?;
    answer(|out| table::lines(resolved.listing(), &[]).iter().try_for_each(|line| writeln!(out, "{line}")))
}
