//! Finds out what the mapper needs to know about the machines, and asks it.

mod advice;
mod claims;

pub use claims::place_beside_others;

use crate::error::Error;
use muster_model::{Inventory, Plan, Request};
use muster_node::machine;
use muster_place::Claimed;
use std::os::fd::OwnedFd;

pub enum Planned {
    Job {
        plan: Box<Plan>,
        /// Kept open until the job has ended.
        claims: Vec<OwnedFd>,
    },
    /// Print this and end.
    Answer(String),
}

/// Takes the hosts' names, as written, in order and without repeats, and gives a node for each in that order. The
/// topologies must hold the GPUs if the request's placement `needs_gpus`; see [`machine::survey`].
pub type Probe<'a> = dyn FnMut(&[String]) -> Result<Inventory, Error> + 'a;

pub fn plan(request: &Request, probe: &mut Probe) -> Result<Planned, Error> {
    let (own_name, preview) = (machine::host_name(), &request.preview);
    let names = muster_place::hosts_wanted(request, &own_name);
    let inventory = match &preview.topology {
        Some(path) => Inventory::uniform(names, machine::read_topology(path).map_err(Error::refused)?),
        None if names.is_empty() => Inventory::default(),
        None if preview.dry_run && !preview.probe => like_this_machine(request, &names)?,
        None => probe(&names)?,
    };
    let place = |claimed: &Claimed| {
        muster_place::place(request, &inventory, claimed)
            .map_err(|refusal| advice::explain(&refusal, request, &inventory))
    };
    let (plan, claims) = if preview.dry_run || preview.topology.is_some() {
        (place(&Claimed::new())?.plan, Vec::new())
    } else {
        place_beside_others(place, &inventory, &own_name)?
    };
    Ok(Planned::Job { plan: Box::new(plan), claims })
}

/// A [`Probe`] that asks no host.
pub fn like_this_machine(request: &Request, names: &[String]) -> Result<Inventory, Error> {
    let topology = machine::survey(request.placement.needs_gpus()).map_err(Error::internal)?;
    Ok(Inventory::uniform(names.iter().cloned(), topology))
}
