//! The policies of mapping, ranking and binding: noted flag by flag, and settled once the family is known.

pub mod hydra;
mod intel;
mod listed;
pub mod open_mpi;
pub mod pals;
mod settle;

pub use settle::settle;

use super::{LauncherFamily, choose};
use crate::SyntaxError;
use crate::flags::Draft;
use muster_model::placement::{Binding, Ranking, Run};
use muster_model::{Level, Request};
use open_mpi::{BindTo, MapBy, MapMethod};
use std::ffi::OsString;

/// A value as each family reads it. At least one does.
#[derive(Clone, Debug, PartialEq)]
struct Readings<O, H> {
    open_mpi: Option<O>,
    hydra: Option<H>,
}

/// What flags have said about mapping, ranking and binding, until the family is known.
#[derive(Debug, Default)]
pub struct PolicyNotes {
    map_by: Option<Readings<MapBy, Run>>,
    bind_to: Option<Readings<BindTo, Binding>>,
    /// A mapping that a flag of its own asks for, such as `--bynode`.
    pub shorthand: Option<MapMethod>,
    pub rankfile: Option<OsString>,
    pub per_host: Option<u32>,
    /// CPUs for each rank.
    pub width: Option<u32>,
    pub cpu_bind: Option<Binding>,
    pub depth: Option<u32>,
    pub defaults: Defaults,
}

/// What variables and parameters say. Flags override it.
#[derive(Debug, Default)]
pub struct Defaults {
    pub map_by: Option<MapBy>,
    pub rank_by: Option<Ranking>,
    pub bind_to: Option<BindTo>,
    pub oversubscribe: Option<bool>,
    /// These four stand for the flags behind the fields of [`PolicyNotes`] that have their names.
    pub shorthand: Option<MapMethod>,
    pub rankfile: Option<OsString>,
    pub per_host: Option<u32>,
    pub width: Option<u32>,
    pub hydra_binding: Option<Binding>,
    pub hydra_mapping: Option<Run>,
    pub cpu_bind: Option<Binding>,
    pub depth: Option<u32>,
    pub slots_each: Option<u32>,
    /// Each host takes as many ranks in a row as it has of these.
    pub rank_for_each: Option<Level>,
}

impl PolicyNotes {
    /// Whether a flag has given the mapping.
    pub fn names_mapping(&self) -> bool {
        self.map_by.is_some() || self.shorthand.is_some() || self.rankfile.is_some() || self.per_host.is_some()
    }

    pub fn names_binding(&self) -> bool {
        self.bind_to.is_some() || self.cpu_bind.is_some()
    }
}

fn readings<O, H>(
    draft: &mut Draft,
    open_mpi: Result<O, SyntaxError>,
    hydra: Option<H>,
) -> Result<Readings<O, H>, SyntaxError> {
    let open_mpi = if hydra.is_some() { open_mpi.ok() } else { Some(open_mpi?) };
    draft.mpi.families.extend(open_mpi.is_none().then_some(LauncherFamily::Hydra));
    draft.mpi.families.extend(hydra.is_none().then_some(LauncherFamily::OpenMpi));
    Ok(Readings { open_mpi, hydra })
}

pub fn note_map_by(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    let readings = readings(draft, open_mpi::map_by(text), hydra::run(text))?;
    choose(&mut draft.mpi.policy.map_by, readings, "the mapping")
}

/// The last one holds, so that a line can override what a wrapper puts ahead of it.
pub fn note_bind_to(draft: &mut Draft, text: &str) -> Result<(), SyntaxError> {
    let readings = readings(draft, open_mpi::bind_to(text), hydra::bind_to(text)?)?;
    draft.mpi.policy.bind_to = Some(readings);
    Ok(())
}

pub fn note_oversubscribe(request: &mut Request, is_allowed: bool) -> Result<(), SyntaxError> {
    choose(&mut request.placement.oversubscribe, is_allowed, "whether to oversubscribe")
}
