//! PMI-1 and PMI-2: requests of `key=value` text. A connection starts in version 1, and `init` may move it to 2.

mod spawn;
mod text;
mod v1;
mod v2;

use crate::exchange::{Exchange, FenceEntry, Resolution};
use crate::server::{self, CallingClient};
use crate::world::LocalWorld;
use crate::{WireResult, pmix};
use muster_message::{
    FenceKey, Name, Persistence, Phase, Proc, Procs, RangeSet, Spawn, WireAnswer, WireQuestion, WorldId,
};
use muster_model::Protocol;
use std::time::Duration;
use text::PmiFields;

/// With the usual 1,024, MPICH 5 cuts its addresses into dozens of puts.
const MAX_VALUE: usize = 16_384;

const MAPPING: &str = "PMI_process_mapping";

/// The state of one PMI connection.
#[derive(Debug, Default)]
pub struct PmiSession {
    speaks_v2: bool,
    /// The client has entered the start-up fence, and has not finalized since.
    has_started_up: bool,
    /// The blocks so far of a version 1 spawn of several programs.
    spawn: Spawn,
}

impl PmiSession {
    /// Serves the first request in `bytes` and gives its length, or `None` if it is not all there yet.
    pub fn serve(&mut self, bytes: &[u8], caller: &mut CallingClient) -> WireResult<Option<usize>> {
        let (protocol, frame) = if self.speaks_v2 {
            (Protocol::Pmi2, text::frame_v2(bytes)?)
        } else {
            (Protocol::Pmi1, text::frame_v1(bytes)?)
        };
        let Some((request, length)) = frame else { return Ok(None) };
        caller.trace(protocol, || text::shortened(request));
        if self.speaks_v2 {
            v2::serve(self, &PmiFields::parse_v2(request)?, caller)?
        } else {
            v1::serve(self, &PmiFields::parse_v1(request)?, caller)?
        }
        Ok(Some(length))
    }

    /// A library needs its peers from when it asks where they are, or else from its first barrier.
    fn start_up(&mut self, caller: &mut CallingClient) {
        if let Some(proc) = *caller.proc
            && !std::mem::replace(&mut self.has_started_up, true)
        {
            let protocol = if self.speaks_v2 { Protocol::Pmi2 } else { Protocol::Pmi1 };
            let entry = FenceEntry { proc, protocol, ticket: None, timeout: None };
            caller.exchange.enter_fence(fence_key(caller, FenceKey::START_UP), entry, caller.now);
        }
    }

    fn enter_barrier(&mut self, caller: &mut CallingClient, protocol: Protocol, form: PmiForm) -> WireResult<()> {
        self.start_up(caller);
        wait_in_barrier(fence_key(caller, FenceKey::BARRIER), caller, protocol, form)
    }

    /// `group` is `WORLD`, `NODE` or a list of ranks, and then a colon and a tag.
    fn enter_group_barrier(&mut self, caller: &mut CallingClient, group: &str) -> WireResult<()> {
        let proc = caller.known()?;
        let world = caller.exchange.world(proc.world);
        let (list, tag) = group.split_once(':').unwrap_or((group, "0"));
        let ranks: Option<RangeSet> = match list {
            "WORLD" => Some((0..world.map.size()).into()),
            "NODE" => Some(world.members.keys().map(|rank| rank.0).collect()),
            _ => list.split(',').map(|rank| rank.parse().ok().filter(|&rank| rank < world.map.size())).collect(),
        };
        let (Some(ranks), Ok(tag)) = (ranks.filter(|ranks| ranks.contains(proc.rank.0)), tag.parse()) else {
            return Err(format!("'{}' is not a group of this rank's, with a tag", text::shortened(group)));
        };
        if ranks.len() == world.map.size() {
            self.start_up(caller);
        } else if list != "NODE" {
            caller.exchange.note_group_barrier(proc);
        }
        let key = FenceKey { members: Procs::of(proc.world, ranks), purpose: format!("{} {tag}", FenceKey::BARRIER) };
        wait_in_barrier(key, caller, Protocol::Pmi1, PmiForm::GroupBarrier(tag))
    }

    fn get(&mut self, caller: &mut CallingClient, world_name: Option<&str>, key: &str) -> Option<String> {
        let member = caller.proc.and_then(|proc| caller.exchange.member(proc));
        if key == MAPPING && member.is_some_and(|member| member.phase == Phase::Connected) {
            self.start_up(caller);
        }
        lookup(caller.exchange, caller.world, world_name, key)
    }

    fn finalize(&mut self, caller: &mut CallingClient) -> WireResult<()> {
        self.has_started_up = false;
        caller.finalize()
    }
}

/// How to word the reply to a request that had to wait.
#[derive(Debug)]
pub enum PmiForm {
    V1(&'static str),
    /// With its tag.
    GroupBarrier(i32),
    V2(v2::Pmi2Form),
}

impl PmiForm {
    pub fn reply(self, resolution: Resolution, exchange: &Exchange) -> Vec<u8> {
        match self {
            Self::V1(command) => v1::reply(command, resolution),
            Self::GroupBarrier(tag) => format!("cmd=barrier_out rc=0 tag={tag}\n").into_bytes(),
            Self::V2(form) => form.reply(resolution, exchange),
        }
    }
}

/// Up to version 4.1, MPICH silently cuts a value to what is left of 1024 bytes after the longest name and key that
/// `get_maxes` allows, and 30 more.
const LONGEST_MAPPING: usize = 1024 - 256 - 64 - 30;

/// A key of the world's store, or one that the launcher itself defines.
fn lookup(exchange: &Exchange, world: WorldId, name: Option<&str>, key: &str) -> Option<String> {
    let world = match name.filter(|name| !name.is_empty()) {
        Some(name) => exchange.world_named(name)?,
        None => exchange.world(world),
    };
    match key {
        MAPPING => world.process_mapping(LONGEST_MAPPING, !exchange.config.has_intel_mpi),
        "PMI_hwloc_xmlfile" => Some(world.shared_topology.as_ref()?.file()?.into()),
        "PMI_dead_processes" => {
            let (_, dead) = exchange.failed.worlds().find(|&(id, _)| id == world.id)?;
            Some(muster_model::ranges::fold(dead.iter()))
        }
        "universeSize" => universe(exchange, world).map(|size| size.to_string()),
        _ => world.store.get(key).cloned(),
    }
}

/// A world that fills its universe concludes that no spawn is possible, and so that it has no parent.
/// The universe therefore has room for a spawned world and those that it descends from, even beyond the slots.
fn universe(exchange: &Exchange, world: &LocalWorld) -> Option<u32> {
    let config = &exchange.config;
    let lineage = std::iter::successors(Some(world), |world| Some(exchange.world(world.parent?.world)));
    let ranks = lineage.fold(0, |sum: u32, world| sum.saturating_add(world.map.size()));
    let size = if config.is_universe_fixed { config.universe } else { config.universe.max(ranks) };
    (!config.is_universe_unbounded).then_some(size)
}

fn fence_key(caller: &CallingClient, purpose: &str) -> FenceKey {
    FenceKey { members: caller.exchange.world(caller.world).everyone(), purpose: purpose.into() }
}

fn wait_in_barrier(key: FenceKey, caller: &mut CallingClient, protocol: Protocol, form: PmiForm) -> WireResult<()> {
    let ticket = Some(caller.ticket(server::ReplyForm::Pmi(form)));
    caller.exchange.enter_fence(key, FenceEntry { proc: caller.known()?, protocol, ticket, timeout: None }, caller.now);
    Ok(())
}

fn ask(caller: &mut CallingClient, question: WireQuestion, form: PmiForm) -> WireResult<()> {
    caller.exchange.ask(caller.known()?, question, caller.ticket(server::ReplyForm::Pmi(form)));
    Ok(())
}

fn publish(owner: Proc, service: &str, port: &str) -> WireQuestion {
    let (key, value) = (service.into(), pmix::pack_text(port));
    WireQuestion::Publish(vec![Name { key, owner, launch: None, value, persistence: Persistence::Launch }])
}

fn look_up(service: &str) -> WireQuestion {
    WireQuestion::Lookup { keys: vec![service.into()], timeout: Duration::ZERO }
}

fn unpublish(service: &str) -> WireQuestion {
    WireQuestion::Unpublish { keys: vec![service.into()], persistence: None }
}

/// The port that a lookup found, if it was one, or else a word for what went wrong.
fn port_or_failure(answer: &WireAnswer) -> Result<Option<String>, &'static str> {
    match answer {
        WireAnswer::Done | WireAnswer::Spawned(_) | WireAnswer::Processes(..) => Ok(None),
        WireAnswer::Found(names) => {
            names.first().and_then(|name| pmix::unpack_text(&name.value)).map(Some).ok_or("not_text")
        }
        WireAnswer::NotFound | WireAnswer::TimedOut => Err("service_not_found"),
        WireAnswer::Taken => Err("service_already_published"),
        WireAnswer::Failed | WireAnswer::Unreachable => Err("failed"),
    }
}
