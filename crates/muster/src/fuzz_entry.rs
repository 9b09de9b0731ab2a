//! A dry run that touches nothing, for the fuzzer and for the tests that replay its findings.

use crate::launch::planning::{self, Planned};
use crate::render::preview;
use muster_model::{Inventory, Request, Topology};
use std::io::{self, Write};

/// Writes what a dry run would say if every host had this topology: the plan, or the refusal.
pub fn rehearse(mut request: Request, topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    (request.preview.dry_run, request.preview.probe, request.preview.topology) = (true, true, None);
    let mut probe = |names: &[String]| Ok(Inventory::uniform(names.iter().cloned(), topology.clone()));
    match planning::plan(&request, &mut probe) {
        Ok(Planned { plan, .. }) if request.preview.json => preview::json(out, &plan, &[], &io::stdout()),
        Ok(Planned { plan, .. }) => preview::picture(out, &plan, &[], &io::stdout()),
        Err(refusal) => write!(out, "{refusal:?}"),
    }
}
