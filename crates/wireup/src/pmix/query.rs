//! PMIx's queries about the job's worlds, process sets and processes.

use super::codec::{Packer, Unpacker};
use super::facts::{hosts_of, listed};
use super::reply::{Expects, name_of};
use super::request::{PmixRequest, is_open_mpis};
use super::status;
use super::value::{Data, Info, PmixValue, holds_key_that, kind};
use crate::WireResult;
use crate::exchange::Exchange;
use crate::world::LocalWorld;
use muster_message::{Proc, RankProcess, WireQuestion, WorldId};
use muster_model::{NodeId, Rank};
use std::collections::BTreeSet;

const TABLE: &str = "pmix.qry.ptable";
const LOCAL_TABLE: &str = "pmix.qry.lptable";
const KEYS: [&str; 10] = [
    "pmix.qry.keys",
    "pmix.qry.ns",
    "pmix.qry.nsinfo",
    "pmix.qry.spawn",
    "pmix.qry.psetnum",
    "pmix.qry.psets",
    "pmix.qry.pmems",
    "pmix.alist",
    TABLE,
    LOCAL_TABLE,
];

/// The reply to a request, which may hold several queries with several keys each.
#[derive(Debug, Default)]
pub struct Answers {
    infos: Vec<Info>,
    /// The status for a key that has got no answer.
    failure: Option<i32>,
    /// The keys that ask for a table of processes, which only the job has.
    tables: Vec<String>,
}

impl Answers {
    pub(super) fn with_table(mut self, exchange: &Exchange, world: WorldId, processes: &[RankProcess]) -> Self {
        const LAUNCHING: u8 = 2;
        const RUNNING: u8 = 5;
        const TERMINATED: u8 = 20;
        let world = exchange.world(world);
        let row = |(rank, process): (Rank, &RankProcess)| {
            let state = match process {
                RankProcess { has_ended: true, .. } => TERMINATED,
                RankProcess { pid: 0, .. } => LAUNCHING,
                _ => RUNNING,
            };
            let parts = vec![
                PmixValue::proc(name_of(exchange, Proc { world: world.id, rank })),
                PmixValue::text(world.host(world.map.node_of(rank), &exchange.config)),
                PmixValue::text(world.app_of(rank).map_or("", |app| &app.file)),
                PmixValue::number(kind::PID, process.pid),
                PmixValue::number(kind::PROC_STATE, state),
            ];
            PmixValue { kind: kind::PROC_INFO, data: Data::Items(0, parts) }
        };
        for key in &self.tables {
            let ranks = (0..).map(Rank).zip(processes);
            let rows = ranks.filter(|(rank, _)| key == TABLE || world.members.contains_key(rank)).map(row);
            self.infos.push(Info::new(key, PmixValue::array(kind::PROC_INFO, rows)));
        }
        self
    }

    pub(super) fn write(&self, to: &mut Packer) {
        let status = match self.failure {
            None => status::SUCCESS,
            Some(failure) if self.infos.is_empty() => failure,
            Some(_) => status::PARTIAL_SUCCESS,
        };
        to.one().signed(4, status.into()).list(&self.infos, |to, info| info.write(to));
    }
}

pub(super) fn serve(request: &mut PmixRequest) -> WireResult<()> {
    let queries = request.fields.list(|fields| {
        let keys = fields.signed(4).and_then(|count| fields.repeat(count as u64, Unpacker::text))?;
        Ok((keys, fields.size().and_then(|count| fields.repeat(count, Info::read))?))
    })?;
    let exchange = &*request.caller.exchange;
    let mut answers = Answers::default();
    let mut listed_world = None;
    for (keys, qualifiers) in &queries {
        let world = match Info::find(qualifiers, "pmix.nspace").and_then(PmixValue::as_text) {
            Some(name) => exchange.own_worlds().find(|world| world.name == name).map(|world| world.id),
            None => Some(request.client.proc.world),
        };
        for key in keys {
            request.detail += &format!(" {key}");
            // Open MPI 5 fails to read the number of sets, but counts the names if they come first.
            if key == "pmix.qry.psetnum"
                && exchange.committed(request.client.proc).is_some_and(|data| holds_key_that(data, is_open_mpis))
                && let Some(names) = answer(exchange, "pmix.qry.psets", &[]).filter(|names| names.as_text().is_some())
            {
                answers.infos.push(Info::new("pmix.qry.psets", names));
            }
            if !KEYS.contains(&key.as_str()) {
                answers.failure = Some(status::NOT_SUPPORTED);
            } else if let Some(value) = answer(exchange, key, qualifiers) {
                answers.infos.push(Info::new(key, value));
            } else if [TABLE, LOCAL_TABLE].contains(&key.as_str())
                && world.is_some_and(|world| *listed_world.get_or_insert(world) == world)
            {
                answers.tables.push(key.clone());
            } else {
                answers.failure = Some(status::NOT_FOUND);
            }
        }
    }
    match listed_world {
        Some(world) => request.ask(WireQuestion::Processes(world), Expects::Answers(answers)),
        None => request.send(|body, _| answers.write(body)),
    }
}

/// The world of this name, or all of the job's if the name is empty. `None` if there is no such world.
fn worlds_named<'a>(exchange: &'a Exchange, name: &str) -> Option<Vec<&'a LocalWorld>> {
    if name.is_empty() { Some(exchange.own_worlds().collect()) } else { Some(vec![exchange.world_named(name)?]) }
}

/// The ranks on a host. A client that is refused looks into its own store, and reports what it finds there.
pub(super) fn resolve_peers(request: &mut PmixRequest) -> WireResult<()> {
    let host = request.fields.one()?.text()?;
    let name = request.fields.one()?.text()?;
    let exchange = &*request.caller.exchange;
    let Some(worlds) = worlds_named(exchange, &name) else { return request.status(status::NOT_FOUND) };
    let mut peers = Vec::new();
    for world in worlds {
        let nodes = world.nodes();
        let named = nodes.iter().map(NodeId).filter(|&node| world.host(node, &exchange.config) == host);
        let ranks = named.flat_map(|node| world.map.ranks_on(node));
        peers.extend(ranks.map(|rank| name_of(exchange, Proc { world: world.id, rank })));
    }
    request.send(|body, _| _ = body.one().signed(4, status::SUCCESS.into()).list(&peers, |to, name| name.write(to)))
}

pub(super) fn resolve_nodes(request: &mut PmixRequest) -> WireResult<()> {
    let name = request.fields.one()?.text()?;
    let exchange = &*request.caller.exchange;
    let Some(worlds) = worlds_named(exchange, &name) else { return request.status(status::NOT_FOUND) };
    let mut seen = BTreeSet::new();
    let hosts = worlds.into_iter().flat_map(|world| hosts_of(exchange, world)).filter(|&host| seen.insert(host));
    let hosts = Vec::from_iter(hosts).join(",");
    request.send(|body, _| _ = body.one().signed(4, status::SUCCESS.into()).one().string(&hosts))
}

fn answer(exchange: &Exchange, key: &str, qualifiers: &[Info]) -> Option<PmixValue> {
    let apps = || exchange.own_worlds().flat_map(|world| &world.apps);
    let sets = || BTreeSet::from_iter(apps().filter_map(|app| app.process_set.as_deref()));
    Some(match key {
        "pmix.qry.keys" => listed(KEYS),
        "pmix.qry.ns" => listed(exchange.own_worlds().map(|world| &world.name)),
        "pmix.qry.nsinfo" => PmixValue::infos(exchange.own_worlds().map(|world| {
            let commands: Vec<_> = world.apps.iter().map(|app| app.command.as_str()).collect();
            let facts = [("pmix.nspace", world.name.clone()), ("pmix.cmd.line", commands.join(" : "))];
            Info::new(key, PmixValue::infos(facts.map(|(key, text)| Info::new(key, PmixValue::text(text)))))
        })),
        "pmix.qry.spawn" => listed(super::spawn::OBEYED),
        "pmix.alist" => listed(&exchange.config.hosts),
        "pmix.qry.psetnum" => PmixValue::number(kind::SIZE, sets().len() as u64),
        "pmix.qry.psets" if sets().is_empty() => PmixValue { kind: kind::STRING, data: Data::Nothing },
        "pmix.qry.psets" => listed(sets()),
        "pmix.qry.pmems" => {
            let name = Info::find(qualifiers, "pmix.pset.nm")?.as_text().filter(|name| sets().contains(name))?;
            let is_member = |proc: &Proc| {
                exchange.world(proc.world).app_of(proc.rank).is_some_and(|app| app.process_set.as_deref() == Some(name))
            };
            let all = exchange.own_worlds().flat_map(|it| (0..it.map.size()).map(|rank| Proc::new(it.id.0, rank)));
            PmixValue::array(kind::PROC, all.filter(is_member).map(|proc| PmixValue::proc(name_of(exchange, proc))))
        }
        _ => return None,
    })
}
