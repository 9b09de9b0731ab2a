//! PMI-1 and PMI-2: requests of `key=value` text. A connection starts in version 1, and `init` may move it to 2.

mod spawn;
mod text;
mod v1;
mod v2;

use crate::exchange::{Exchange, Resolution};
use crate::server::{self, CallingClient};
use crate::{WireResult, pmix};
use muster_message::{FenceKey, Name, Phase, Proc, Spawn, WireAnswer, WireQuestion, WorldId};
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
            caller.exchange.enter_fence(fence_key(caller, FenceKey::START_UP), proc, protocol, None, caller.now);
        }
    }

    fn enter_barrier(&mut self, caller: &mut CallingClient, protocol: Protocol, form: PmiForm) -> WireResult<()> {
        self.start_up(caller);
        let key = fence_key(caller, FenceKey::BARRIER);
        let ticket = caller.ticket(server::ReplyForm::Pmi(form));
        caller.exchange.enter_fence(key, caller.known()?, protocol, Some(ticket), caller.now);
        Ok(())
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
    V2(v2::Pmi2Form),
}

impl PmiForm {
    pub fn reply(self, resolution: Resolution, exchange: &Exchange) -> Vec<u8> {
        match self {
            Self::V1(command) => v1::reply(command, resolution),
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
        "universeSize" if !exchange.config.is_universe_unbounded => Some(exchange.config.universe.to_string()),
        _ => world.store.get(key).cloned(),
    }
}

fn fence_key(caller: &CallingClient, purpose: &str) -> FenceKey {
    FenceKey { members: caller.exchange.world(caller.world).everyone(), purpose: purpose.into() }
}

fn ask(caller: &mut CallingClient, question: WireQuestion, form: PmiForm) -> WireResult<()> {
    caller.exchange.ask(caller.known()?, question, caller.ticket(server::ReplyForm::Pmi(form)));
    Ok(())
}

fn publish(owner: Proc, service: &str, port: &str) -> WireQuestion {
    WireQuestion::Publish {
        names: vec![Name { key: service.into(), owner, value: pmix::pack_text(port) }],
        once: false,
    }
}

fn look_up(service: &str) -> WireQuestion {
    WireQuestion::Lookup { keys: vec![service.into()], timeout: Duration::ZERO }
}

fn unpublish(service: &str) -> WireQuestion {
    WireQuestion::Unpublish { keys: vec![service.into()] }
}

/// The port that a lookup found, if it was one, or else a word for what went wrong.
fn port_or_failure(answer: &WireAnswer) -> Result<Option<String>, &'static str> {
    match answer {
        WireAnswer::Done | WireAnswer::Spawned(_) => Ok(None),
        WireAnswer::Found(names) => {
            names.first().and_then(|name| pmix::unpack_text(&name.value)).map(Some).ok_or("not_text")
        }
        WireAnswer::NotFound | WireAnswer::TimedOut => Err("service_not_found"),
        WireAnswer::Taken => Err("service_already_published"),
        WireAnswer::Failed => Err("failed"),
    }
}
