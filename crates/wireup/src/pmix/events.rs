//! PMIx's events: who has asked for which, those that ranks raise, the failures of ranks, and missed heartbeats.
//!
//! A client gets each event once. One that registers late still gets every failure, and the latest other events.

use super::codec::Packer;
use super::reply::name_of;
use super::request::{PmixRequest, resolve};
use super::value::{Info, PmixValue, kind};
use super::{PmixClient, frame, pack_name, status, unpack_name};
use crate::WireResult;
use crate::exchange::{Effect, Exchange};
use crate::server::ConnectionId;
use muster_message::{Departure, Event, Exit, Proc, Procs, WireReport};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

/// The most bytes of events that are kept for clients which register later.
const MOST_KEPT: usize = 1 << 20;

const ABORTED: i32 = -7;
const SET_DEFINED: i32 = -55;
const MISSED_HEARTBEAT: i32 = -109;
const ENDED_WITHOUT_FINALIZE: i32 = -200;
const TERMINATED: i32 = -201;
const KILLED_BY_SIGNAL: i32 = -402;

const NOT_FOR_DEFAULT_HANDLERS: &str = "pmix.evnondef";

/// Who hears of an event.
mod range {
    pub const LAUNCHER: u8 = 1;
    pub const NODE: u8 = 2;
    pub const WORLD: u8 = 3;
    pub const LISTED: u8 = 6;
    pub const PROCESS: u8 = 7;
}

/// What one client has registered for.
#[derive(Clone, Debug)]
struct Listener {
    client: PmixClient,
    codes: BTreeSet<i32>,
    has_default_handler: bool,
}

impl Listener {
    fn wants(&self, event: &Event, details: &[Info]) -> bool {
        let is_for_default = self.has_default_handler && !Info::is_set(details, NOT_FOR_DEFAULT_HANDLERS);
        event.targets.contains(self.client.proc) && (self.codes.contains(&event.code) || is_for_default)
    }

    /// The code under which it hears of a failure. A default handler does not count, since Open MPI's aborts.
    fn code_for(&self, departure: Departure) -> Option<i32> {
        let exact = match departure {
            Departure::Failed(Exit::Signal(_)) => KILLED_BY_SIGNAL,
            _ => ENDED_WITHOUT_FINALIZE,
        };
        [exact, ABORTED, ENDED_WITHOUT_FINALIZE, KILLED_BY_SIGNAL, TERMINATED]
            .into_iter()
            .find(|code| self.codes.contains(code))
    }
}

/// A rank's request to have an event raised should its heartbeats stop.
#[derive(Debug)]
struct Watch {
    connection: ConnectionId,
    id: Option<String>,
    allowed: Duration,
    /// `None` from the event until the next beat.
    due: Option<Instant>,
    alert: Event,
}

/// The events of one node.
#[derive(Debug, Default)]
pub struct Events {
    listeners: BTreeMap<ConnectionId, Listener>,
    kept: VecDeque<Event>,
    kept_bytes: usize,
    failures: Vec<(Procs, Departure)>,
    watches: BTreeMap<Proc, Watch>,
}

impl Events {
    pub fn forget(&mut self, connection: ConnectionId) {
        self.listeners.remove(&connection);
        self.watches.retain(|_, watch| watch.connection != connection);
    }

    pub(super) fn beat(&mut self, proc: Proc, now: Instant) {
        if let Some(watch) = self.watches.get_mut(&proc) {
            watch.due = Some(now + watch.allowed);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.watches.values().filter_map(|watch| watch.due).min()
    }

    fn keep(&mut self, event: Event) {
        let weight = |event: &Event| event.details.len() + 100;
        self.kept_bytes += weight(&event);
        self.kept.push_back(event);
        while self.kept_bytes > MOST_KEPT
            && let Some(oldest) = self.kept.pop_front()
        {
            self.kept_bytes -= weight(&oldest);
        }
    }
}

fn details_of(event: &Event) -> Vec<Info> {
    let array = unpack_name(&event.details);
    array.iter().flat_map(PmixValue::items).filter_map(PmixValue::as_info).cloned().collect()
}

fn notification(exchange: &Exchange, client: PmixClient, code: i32, source: Proc, details: &[Info]) -> Vec<u8> {
    const NOTIFY: u8 = 12;
    const TAG: u32 = 0;
    let mut body = Packer::new(client.encoding);
    body.one().raw(&[NOTIFY]).one().signed(4, code.into());
    name_of(exchange, source).write(body.one());
    body.list(details, |to, info| info.write(to));
    frame(TAG, body)
}

/// One notification for each rank that has failed.
fn obituaries(exchange: &Exchange, listener: &Listener, procs: &Procs, departure: Departure) -> Vec<Vec<u8>> {
    let Some(code) = listener.code_for(departure) else { return Vec::new() };
    let obituary = |proc| {
        let mut details = vec![
            Info::new("pmix.evproc", PmixValue::proc(name_of(exchange, proc))),
            Info::new(NOT_FOR_DEFAULT_HANDLERS, PmixValue::flag(true)),
        ];
        if let Departure::Failed(exit) = departure {
            details.push(Info::new("pmix.exit.code", PmixValue::number(kind::INT, exit.status())));
        }
        notification(exchange, listener.client, code, proc, &details)
    };
    procs.iter().map(obituary).collect()
}

pub fn tell_of_failure(exchange: &mut Exchange, procs: &Procs, departure: Departure) {
    let mut effects = Vec::new();
    for (&connection, listener) in &exchange.events.listeners {
        let frames = obituaries(exchange, listener, procs, departure);
        effects.extend(frames.into_iter().map(|frame| Effect::Send(connection, frame)));
    }
    exchange.effects.append(&mut effects);
    exchange.events.failures.push((procs.clone(), departure));
}

/// Gives the event to those of its targets that are on this node.
pub fn pass_on_event(exchange: &mut Exchange, event: Event) {
    let details = details_of(&event);
    let listeners = exchange.events.listeners.iter().filter(|(_, listener)| listener.wants(&event, &details));
    let send = |(&connection, listener): (_, &Listener)| {
        Effect::Send(connection, notification(exchange, listener.client, event.code, event.source, &details))
    };
    let mut effects = listeners.map(send).collect();
    exchange.effects.append(&mut effects);
    if !Info::is_set(&details, "pmix.evnocache") {
        exchange.events.keep(event);
    }
}

pub(super) fn raise(exchange: &mut Exchange, event: Event) {
    if event.targets.iter().all(|proc| exchange.member(proc).is_some()) {
        pass_on_event(exchange, event);
    } else {
        exchange.report(WireReport::Event(event));
    }
}

pub fn check_heartbeats(exchange: &mut Exchange, now: Instant) {
    let missed = |watch: &mut Watch| watch.due.take_if(|at| *at <= now).map(|_| watch.alert.clone());
    for alert in Vec::from_iter(exchange.events.watches.values_mut().filter_map(missed)) {
        raise(exchange, alert);
    }
}

/// `None` if the range lists ranks that do not exist.
fn targets_of(exchange: &Exchange, source: Proc, range: u8, details: &[Info]) -> Option<Procs> {
    let mut targets = Procs::default();
    match range {
        range::LAUNCHER => {}
        range::PROCESS => targets.insert(source),
        range::WORLD => targets = exchange.world(source.world).everyone(),
        range::LISTED => targets = resolve(exchange, &Info::find(details, "pmix.evrange")?.procs())?,
        range::NODE => {
            let worlds = exchange.own_worlds();
            targets = worlds.flat_map(|it| it.members.keys().map(|&rank| Proc { world: it.id, rank })).collect();
        }
        _ => exchange.own_worlds().for_each(|world| targets.insert_all(&world.everyone())),
    }
    Some(targets)
}

pub(super) fn notify(request: &mut PmixRequest) -> WireResult<()> {
    let code = request.fields.one()?.signed(4)? as i32;
    let range = request.fields.one()?.byte()?;
    let details = request.infos()?;
    request.detail = format!(" {code}");
    let source = request.client.proc;
    let Some(targets) = targets_of(request.caller.exchange, source, range, &details) else {
        return request.status(status::BAD_PARAM);
    };
    // The client has told its own handlers.
    let targets = targets.difference(&Procs::from_iter([source]));
    raise(request.caller.exchange, Event { code, source, targets, details: pack_name(&PmixValue::infos(details)) });
    request.status(status::SUCCESS)
}

pub(super) fn register(request: &mut PmixRequest) -> WireResult<()> {
    let codes = request.fields.list(|fields| Ok(fields.signed(4)? as i32))?;
    request.detail = codes.iter().map(|code| format!(" {code}")).collect();
    request.status(status::SUCCESS)?;
    let connection = request.caller.connection;
    let exchange = &mut *request.caller.exchange;
    let fresh = Listener { client: request.client, codes: BTreeSet::new(), has_default_handler: false };
    let before = exchange.events.listeners.remove(&connection).unwrap_or(fresh);
    let mut listener = before.clone();
    listener.has_default_handler |= codes.is_empty();
    listener.codes.extend(codes);

    let mut missed = Vec::new();
    for (procs, departure) in exchange.events.failures.iter().filter(|(_, it)| before.code_for(*it).is_none()) {
        // A replacement has no use for the ranks that died before it was spawned.
        if procs.worlds().any(|(world, _)| world == listener.client.proc.world) {
            missed.extend(obituaries(exchange, &listener, procs, *departure));
        }
    }
    let own = listener.client.proc;
    if listener.codes.contains(&SET_DEFINED)
        && !before.codes.contains(&SET_DEFINED)
        && let Some(name) = exchange.world(own.world).app_of(own.rank).and_then(|app| app.process_set.as_ref())
    {
        let details = [Info::new("pmix.pset.nm", PmixValue::text(name))];
        missed.push(notification(exchange, listener.client, SET_DEFINED, own, &details));
    }
    for event in &exchange.events.kept {
        let details = details_of(event);
        if listener.wants(event, &details) && !before.wants(event, &details) {
            missed.push(notification(exchange, listener.client, event.code, event.source, &details));
        }
    }
    exchange.effects.extend(missed.into_iter().map(|frame| Effect::Send(connection, frame)));
    exchange.events.listeners.insert(connection, listener);
    Ok(())
}

/// A rank has one watch on its heartbeats, which a later request replaces.
pub(super) fn monitor(request: &mut PmixRequest) -> WireResult<()> {
    let what = Info::read(request.fields.one()?)?;
    let code = request.fields.one()?.signed(4)? as i32;
    let directives = request.infos()?;
    request.detail = format!(" {}", what.key);
    let source = request.client.proc;
    let exchange = &mut *request.caller.exchange;
    let number = |key| Info::find(&directives, key).and_then(PmixValue::as_number);
    let status = match what.key.as_str() {
        "pmix.monitor.beat" => {
            exchange.events.beat(source, request.caller.now);
            status::SUCCESS
        }
        "pmix.monitor.cancel" => {
            let is_meant = |watch: &Watch| what.value.as_text().is_none_or(|id| watch.id.as_deref() == Some(id));
            exchange.events.watches.retain(|&proc, watch| proc != source || !is_meant(watch));
            status::SUCCESS
        }
        "pmix.monitor.mbeat" => {
            let beats = number("pmix.monitor.bdrop").unwrap_or(0).saturating_add(1);
            let seconds = number("pmix.monitor.btime").unwrap_or(0).saturating_mul(beats);
            let range = number("pmix.range").map_or(range::WORLD, |range| range as u8);
            let targets = targets_of(exchange, source, range, &directives);
            let Some(targets) = targets.filter(|_| (1..=u32::MAX.into()).contains(&seconds)) else {
                return request.status(status::BAD_PARAM);
            };
            let id = Info::find(&directives, "pmix.monitor.id").and_then(PmixValue::as_text).map(String::from);
            let affected = Info::new("pmix.evproc", PmixValue::proc(name_of(exchange, source)));
            let code = if code == status::SUCCESS { MISSED_HEARTBEAT } else { code };
            let alert = Event { code, source, targets, details: pack_name(&PmixValue::infos([affected])) };
            let allowed = Duration::from_secs(seconds);
            let due = Some(request.caller.now + allowed);
            let watch = Watch { connection: request.caller.connection, id, allowed, due, alert };
            exchange.events.watches.insert(source, watch);
            status::SUCCESS
        }
        _ => status::NOT_SUPPORTED,
    };
    request.status(status)
}
