//! `muster config`.

use crate::error::{Error, answer};
use crate::outside::Outside;
use muster_model::{Overrides, printable};

pub fn print() -> Result<u8, Error> {
    let resolved = muster_syntax::config::resolve(&Overrides::default(), &Outside)?;
    let rows: Vec<_> = resolved.listing().into_iter().map(|row| row.map(printable)).collect();
    let [names, values] = [0, 1].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    answer(|out| {
        rows.iter().try_for_each(|[name, value, source]| writeln!(out, "{name:names$}  {value:values$}  {source}"))
    })
}
