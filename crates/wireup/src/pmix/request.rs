//! Reading a PMIx client's commands and acting on them.

use super::codec::{Packer, Unpacker};
use super::reply::{Expects, PmixForm};
use super::value::{Info, ProcName};
use super::{PmixClient, control, events, facts, group, pack_name, query, status};
use crate::WireResult;
use crate::exchange::{Effect, Exchange, FenceEntry, LATER_COMMIT_TIMEOUT, Resolution, Wanted};
use crate::server::{self, CallingClient, ConnectionId, Ticket};
use muster_message::{Committed, FenceKey, Name, Persistence, Proc, Procs, Spawn, WireQuestion};
use muster_model::{Protocol, Stream, printable};
use std::time::{Duration, Instant};

/// The tag of a frame that is a heartbeat, and has no body.
const HEARTBEAT: u32 = 1;

/// How the keys of Open MPI's components begin. It commits once, and asks for keys that some ranks never put.
const OPEN_MPIS_KEYS: [&str; 13] = [
    "btl.", "pml.", "mtl.", "osc.", "coll.", "smsc.", "spml.", "sshmem.", "common.", "opal.", "ompi.", "OMPI_", "MPI_",
];

pub(super) fn is_open_mpis(key: &str) -> bool {
    OPEN_MPIS_KEYS.iter().any(|start| key.starts_with(start))
}

type Handler = fn(&mut PmixRequest) -> WireResult<()>;

fn handler(command: u8) -> (&'static str, Handler) {
    match command {
        0 => ("job-data", job_data),
        1 => ("abort", abort),
        2 => ("commit", commit),
        3 => ("fence", |request| request.fence(String::new(), Expects::Status)),
        4 => ("get", get),
        5 => ("finalize", finalize),
        6 => ("publish", publish),
        7 => ("lookup", lookup),
        8 => ("unpublish", unpublish),
        9 => ("spawn", spawn),
        10 => ("connect", |request| request.fence("connect".into(), Expects::Worlds)),
        11 => ("disconnect", |request| request.fence("disconnect".into(), Expects::Status)),
        12 => ("notify", events::notify),
        13 => ("register-events", events::register),
        // The client expects no reply, and itself drops the events that it has no handler for.
        14 => ("deregister-events", |_| Ok(())),
        15 => ("query", query::serve),
        16 => ("log", log),
        18 => ("job-control", control::serve),
        19 => ("monitor", events::monitor),
        24 => ("group-construct", group::construct),
        28 => ("group-destruct", group::destruct),
        33 => ("refresh", refresh),
        37 => ("resolve-peers", query::resolve_peers),
        38 => ("resolve-nodes", query::resolve_nodes),
        _ => ("unsupported", |request| request.status(status::NOT_SUPPORTED)),
    }
}

/// A request that cannot be read is answered as one that is not supported. The frames after it are still whole.
pub fn serve(client: PmixClient, tag: u32, body: &[u8], caller: &mut CallingClient) {
    if tag == HEARTBEAT && body.is_empty() {
        caller.trace(Protocol::Pmix, || "heartbeat".into());
        return caller.exchange.events.beat(client.proc, caller.now);
    }
    let mut fields = Unpacker::new(body, client.encoding);
    let command = fields.one().and_then(Unpacker::byte).unwrap_or(u8::MAX);
    let (name, handle) = handler(command);
    let mut request = PmixRequest { client, tag, fields, caller, detail: String::new() };
    if let Err(problem) = handle(&mut request) {
        let _ = request.status(status::NOT_SUPPORTED);
        let notice = format!("refused the PMIx request '{name}' of {}: {}", client.proc, printable(problem));
        request.caller.exchange.warn_once(notice);
    }
    let detail = request.detail;
    caller.trace(Protocol::Pmix, || format!("{name} (command {command}, {} bytes){detail}", body.len()));
}

pub(super) struct PmixRequest<'a, 'b> {
    pub client: PmixClient,
    tag: u32,
    pub fields: Unpacker<'a>,
    pub caller: &'a mut CallingClient<'b>,
    /// For the trace.
    pub detail: String,
}

/// A request to wait for other processes.
#[derive(Debug)]
pub struct Gathering {
    names: Vec<ProcName>,
    purpose: String,
    expects: Expects,
    timeout: Option<Duration>,
    since: Instant,
}

impl Gathering {
    pub(super) fn enter(self, client: PmixClient, tag: u32, connection: ConnectionId, exchange: &mut Exchange) {
        let form = PmixForm { client, tag, expects: self.expects };
        let Some(members) = resolve(exchange, &self.names).filter(|members| members.contains(client.proc)) else {
            return exchange.effects.push(Effect::Send(connection, form.status(status::BAD_PARAM)));
        };
        let key = FenceKey { members, purpose: self.purpose };
        if let Expects::Group(construction) = &form.expects {
            let notes = construction.notes();
            if !notes.is_empty() && key.members.worlds().any(|(world, _)| exchange.world(world).is_guest()) {
                return exchange.effects.push(Effect::Send(connection, form.status(status::NOT_SUPPORTED)));
            }
            exchange.bring_to_fence(&key, client.proc, notes);
        }
        let ticket = Some(Ticket { connection, form: server::ReplyForm::Pmix(form) });
        let entry = FenceEntry { proc: client.proc, protocol: Protocol::Pmix, ticket, timeout: self.timeout };
        exchange.enter_fence(key, entry, self.since);
    }
}

impl PmixRequest<'_, '_> {
    fn form(&self, expects: Expects) -> PmixForm {
        PmixForm { client: self.client, tag: self.tag, expects }
    }

    fn ticket(&self, expects: Expects) -> Ticket {
        self.caller.ticket(server::ReplyForm::Pmix(self.form(expects)))
    }

    pub fn send(&mut self, write: impl FnOnce(&mut Packer, &Exchange)) -> WireResult<()> {
        let mut body = Packer::new(self.client.encoding);
        write(&mut body, self.caller.exchange);
        self.caller.send(super::frame(self.tag, body));
        Ok(())
    }

    pub fn status(&mut self, status: i32) -> WireResult<()> {
        self.send(|body, _| _ = body.one().signed(4, status.into()))
    }

    pub fn ask(&mut self, question: WireQuestion, expects: Expects) -> WireResult<()> {
        let ticket = self.ticket(expects);
        self.caller.exchange.ask(self.client.proc, question, ticket);
        Ok(())
    }

    pub fn infos(&mut self) -> WireResult<Vec<Info>> {
        self.fields.list(Info::read)
    }

    /// Keys come as fields of their own, after the user's id and their number.
    fn keys(&mut self) -> WireResult<Vec<String>> {
        self.fields.one()?.unsigned(4)?;
        let count = self.fields.one()?.size()?;
        let keys = self.fields.repeat(count, |fields| fields.one()?.text())?;
        self.detail = format!(" {}", keys.join(" "));
        Ok(keys)
    }

    /// Reads a list of processes and of directives.
    pub fn gathering(&mut self) -> WireResult<(Vec<ProcName>, Vec<Info>)> {
        Ok((self.fields.list(ProcName::read)?, self.infos()?))
    }

    fn fence(&mut self, purpose: String, expects: Expects) -> WireResult<()> {
        let (names, directives) = self.gathering()?;
        self.wait_for(names, &directives, purpose, expects)
    }

    /// Waits for all those processes to ask for the same.
    pub fn wait_for(
        &mut self,
        names: Vec<ProcName>,
        directives: &[Info],
        purpose: String,
        expects: Expects,
    ) -> WireResult<()> {
        let gathering =
            Gathering { names, purpose, expects, timeout: Info::timeout(directives), since: self.caller.now };
        let exchange = &mut *self.caller.exchange;
        let mut unknown: Vec<_> = gathering.names.iter().map(|name| &name.namespace).collect();
        unknown.dedup();
        unknown.retain(|namespace| exchange.world_named(namespace).is_none());
        if !unknown.is_empty() {
            let question = WireQuestion::FindWorlds(unknown.into_iter().cloned().collect());
            self.detail += " with another launch";
            return self.ask(question, Expects::Guests(Box::new(gathering)));
        }
        if let Some(members) = exchange.config.trace.then(|| resolve(exchange, &gathering.names)).flatten() {
            self.detail += &format!(" of {members}");
        }
        gathering.enter(self.client, self.tag, self.caller.connection, exchange);
        Ok(())
    }
}

/// `None` if any of the names is unknown here.
pub(super) fn resolve(exchange: &Exchange, names: &[ProcName]) -> Option<Procs> {
    let mut members = Procs::default();
    for name in names {
        let world = exchange.world_named(&name.namespace)?;
        match name.rank {
            ProcName::WILDCARD => members.insert_all(&world.everyone()),
            rank if rank < world.map.size() => members.insert(Proc::new(world.id.0, rank)),
            _ => return None,
        }
    }
    Some(members)
}

fn job_data(request: &mut PmixRequest) -> WireResult<()> {
    let reader = request.client.proc;
    request.send(|body, exchange| {
        facts::write_job_data(body, exchange, exchange.world(reader.world), reader);
        facts::write_topology(body, exchange.world(reader.world));
    })
}

fn abort(request: &mut PmixRequest) -> WireResult<()> {
    let code = request.fields.one()?.signed(4)?;
    let message = request.fields.one()?.text()?;
    request.caller.exchange.abort(request.client.proc, code as i32, message);
    // The client exits on the reply. Its peers then abort with codes of their own, which the job must not hear first.
    let ticket = request.ticket(Expects::Status);
    request.caller.exchange.answer_when_stopping(ticket);
    Ok(())
}

fn finalize(request: &mut PmixRequest) -> WireResult<()> {
    request.caller.finalize()?;
    request.status(status::SUCCESS)
}

/// A client sends all that it has ever put, or nothing if it has put nothing new.
fn commit(request: &mut PmixRequest) -> WireResult<()> {
    const LOCAL: u8 = 1;
    const REMOTE: u8 = 2;
    let PmixClient { proc, encoding, .. } = request.client;
    let exchange = &mut *request.caller.exchange;
    if !request.fields.is_empty() || exchange.committed(proc).is_none() {
        let [mut near, mut far] = [(); 2].map(|()| Committed { encoding, count: 0, bytes: Default::default() });
        while !request.fields.is_empty() {
            let scope = request.fields.one()?.byte()?;
            let _buffer_type = request.fields.one()?.byte()?;
            let pairs = request.fields.bytes()?;
            near.bytes.extend_from_slice(if scope == REMOTE { &[] } else { pairs });
            far.bytes.extend_from_slice(if scope == LOCAL { &[] } else { pairs });
        }
        exchange.commit(proc, [near, far])?;
    }
    request.status(status::SUCCESS)
}

fn get(request: &mut PmixRequest) -> WireResult<()> {
    let name = ProcName { namespace: request.fields.one()?.text()?, rank: request.fields.one()?.unsigned(4)? as u32 };
    let directives = request.infos()?;
    let key = if request.fields.is_empty() { String::new() } else { request.fields.one()?.text()? };
    request.detail = format!(" {}:{} {key}", name.namespace, name.rank as i32);
    let ticket = request.ticket(Expects::Data);
    let exchange = &mut *request.caller.exchange;
    match exchange.world_named(&name.namespace) {
        Some(world) if name.rank < world.map.size() => {
            let proc = Proc::new(world.id.0, name.rank);
            // The launcher's own keys need no word from the rank; those of groups are committed on its behalf.
            let is_launchers = key.starts_with("pmix.") && !key.starts_with("pmix.grp.");
            // The library makes every get of a reserved key immediate, but the rank's node must still be asked.
            let is_groups = key.starts_with("pmix.grp.") && exchange.member(proc).is_none();
            if is_launchers || (Info::is_set(&directives, "pmix.immediate") && !is_groups) {
                exchange.resolutions.push((ticket, Resolution::Data(proc, exchange.committed(proc).cloned())));
            } else {
                let may_come_later = !key.is_empty() && !key.starts_with("pmix.") && !is_open_mpis(&key);
                let now = request.caller.now;
                let deadline = Info::timeout(&directives)
                    .or(is_groups.then_some(LATER_COMMIT_TIMEOUT))
                    .map(|timeout| now + timeout);
                if Info::is_set(&directives, "pmix.get.refresh") {
                    exchange.forget_fetched(proc);
                }
                exchange.fetch(proc, ticket, Wanted { key: may_come_later.then_some(key), deadline });
            }
            Ok(())
        }
        // A client has had its own world's facts from the start.
        Some(world) if name.rank >= ProcName::FIRST_SPECIAL && world.id != request.client.proc.world => {
            let world = world.id;
            request.send(|body, exchange| {
                let mut blob = body.inner();
                ProcName { rank: ProcName::WILDCARD, ..name }.write(blob.one());
                facts::write_world(&mut blob, exchange, exchange.world(world));
                facts::write_hosts(&mut blob, exchange, exchange.world(world));
                body.one().signed(4, status::SUCCESS.into()).one().bytes(&blob.into_bytes());
            })
        }
        _ => request.status(status::NOT_FOUND),
    }
}

fn refresh(request: &mut PmixRequest) -> WireResult<()> {
    let name = ProcName { namespace: request.fields.one()?.text()?, rank: request.fields.one()?.unsigned(4)? as u32 };
    let ticket = request.ticket(Expects::Pairs);
    let exchange = &mut *request.caller.exchange;
    let Some(world) = exchange.world_named(&name.namespace).filter(|world| name.rank < world.map.size()) else {
        return request.status(status::NOT_FOUND);
    };
    let proc = Proc::new(world.id.0, name.rank);
    if exchange.member(proc).is_some() {
        exchange.resolutions.push((ticket, Resolution::Data(proc, exchange.committed(proc).cloned())));
    } else {
        exchange.forget_fetched(proc);
        exchange.fetch(proc, ticket, Wanted::default());
    }
    Ok(())
}

fn persistence_in(directives: &[Info]) -> Option<Persistence> {
    Some(match Info::find(directives, "pmix.persist")?.as_number()? {
        1 => Persistence::FirstRead,
        2 => Persistence::Rank,
        3 => Persistence::World,
        _ => Persistence::Launch,
    })
}

fn publish(request: &mut PmixRequest) -> WireResult<()> {
    request.fields.one()?.unsigned(4)?;
    let (directives, pairs): (Vec<_>, Vec<_>) =
        request.infos()?.into_iter().partition(|info| info.key.starts_with("pmix."));
    let (owner, persistence) = (request.client.proc, persistence_in(&directives).unwrap_or_default());
    request.detail = pairs.iter().map(|pair| format!(" {}", pair.key)).collect();
    let name = |pair: Info| Name { value: pack_name(&pair.value), key: pair.key, owner, launch: None, persistence };
    request.ask(WireQuestion::Publish(pairs.into_iter().map(name).collect()), Expects::Status)
}

fn lookup(request: &mut PmixRequest) -> WireResult<()> {
    let keys = request.keys()?;
    let directives = request.infos()?;
    let timeout = match Info::find(&directives, "pmix.wait") {
        Some(_) => Info::timeout(&directives).unwrap_or(Duration::from_secs(u32::MAX.into())),
        None => Duration::ZERO,
    };
    request.ask(WireQuestion::Lookup { keys, timeout }, Expects::Status)
}

fn unpublish(request: &mut PmixRequest) -> WireResult<()> {
    let keys = request.keys()?;
    let persistence = persistence_in(&request.infos()?);
    request.ask(WireQuestion::Unpublish { keys, persistence }, Expects::Status)
}

fn spawn(request: &mut PmixRequest) -> WireResult<()> {
    let job_directives = request.infos()?;
    let apps = request.fields.list(|fields| super::spawn::read_app(fields, &job_directives))?;
    request.ask(WireQuestion::Spawn(Spawn { apps, stored: Vec::new() }), Expects::Status)
}

/// Open MPI 5 sends its help texts this way, such as the banner of an abort.
fn log(request: &mut PmixRequest) -> WireResult<()> {
    let _timestamp = request.fields.one()?.unsigned(8)?;
    for entry in request.infos()? {
        let stream = if entry.key == "pmix.log.stdout" { Stream::Stdout } else { Stream::Stderr };
        let text = entry.value.as_bytes().map(|text| Effect::Print(request.client.proc, stream, text.into()));
        request.caller.exchange.effects.extend(text);
    }
    request.status(status::SUCCESS)
}
