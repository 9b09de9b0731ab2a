//! `muster config`.

use crate::error::{Error, answer};
use crate::render::table;
use crate::this_process::ThisProcess;
use muster_model::Overrides;
use serde_json::json;

pub fn print(as_json: bool) -> Result<u8, Error> {
    let listing = muster_syntax::config::resolve(&Overrides::default(), &ThisProcess)?.listing();
    if as_json {
        let setting = |[name, value, source]: [String; 3]| json!({"name": name, "value": value, "source": source});
        let settings: Vec<_> = listing.into_iter().map(setting).collect();
        return answer(|out| writeln!(out, "{}", json!({"settings": settings})));
    }
    answer(|out| table::lines(listing, &[]).iter().try_for_each(|line| writeln!(out, "{line}")))
}
