//! Finds out what the mapper needs to know about the machines, and asks it.

use crate::error::Error;
use muster_model::{Inventory, Plan, Request};
use muster_node::machine;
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

pub fn plan(request: &Request) -> Result<Planned, Error> {
    let topology = match &request.preview.topology {
        Some(copy) => machine::read_topology(copy).map_err(Error::refused)?,
        None => machine::topology().map_err(Error::internal)?,
    };
    let inventory = Inventory::uniform([machine::host_name()], topology);
    let plan = muster_place::share(request, &inventory).map_err(Error::refused)?;
    Ok(Planned::Job { plan: Box::new(plan), claims: Vec::new() })
}
