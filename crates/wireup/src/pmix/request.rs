//! Reading a PMIx client's commands and acting on them.

use super::codec::{Packer, Unpacker};
use super::reply::{Expects, PmixForm};
use super::value::{Info, PmixValue, ProcName, kind};
use super::{PmixClient, facts, pack_name, status};
use crate::WireResult;
use crate::exchange::{Effect, Exchange, Resolution};
use crate::server::{self, CallingClient, Ticket};
use muster_message::{Committed, FenceKey, Name, Proc, Procs, Spawn, WireQuestion};
use muster_model::{Protocol, Stream};
use std::time::Duration;

type Handler = fn(&mut PmixRequest) -> WireResult<()>;

fn handler(command: u8) -> (&'static str, Handler) {
    match command {
        0 => ("job-data", job_data),
        1 => ("abort", abort),
        2 => ("commit", commit),
        3 => ("fence", |request| request.fence(String::new(), |_| Expects::Status)),
        4 => ("get", get),
        5 => ("finalize", finalize),
        6 => ("publish", publish),
        7 => ("lookup", lookup),
        8 => ("unpublish", unpublish),
        9 => ("spawn", spawn),
        10 => ("connect", |request| request.fence("connect".into(), |_| Expects::Worlds)),
        11 => ("disconnect", |request| request.fence("disconnect".into(), |_| Expects::Status)),
        // muster raises no events, so a handler is registered by doing nothing.
        13 => ("register-events", |request| request.status(status::SUCCESS)),
        // The client expects no reply.
        14 => ("deregister-events", |_| Ok(())),
        15 => ("query", query),
        16 => ("log", log),
        18 => ("job-control", job_control),
        24 => ("group-construct", group_construct),
        28 => ("group-destruct", group_destruct),
        _ => ("unsupported", |request| request.status(status::NOT_SUPPORTED)),
    }
}

pub fn serve(client: PmixClient, tag: u32, body: &[u8], caller: &mut CallingClient) -> WireResult<()> {
    let mut fields = Unpacker::new(body, client.encoding);
    let command = fields.one()?.byte()?;
    let (name, handle) = handler(command);
    let mut request = PmixRequest { client, tag, fields, caller, detail: String::new() };
    let result = handle(&mut request);
    let detail = request.detail;
    caller.trace(Protocol::Pmix, || format!("{name} (command {command}, {} bytes){detail}", body.len()));
    result.map_err(|problem| format!("{problem} (in the command {name})"))
}

struct PmixRequest<'a, 'b> {
    client: PmixClient,
    tag: u32,
    fields: Unpacker<'a>,
    caller: &'a mut CallingClient<'b>,
    /// For the trace.
    detail: String,
}

impl PmixRequest<'_, '_> {
    fn form(&self, expects: Expects) -> PmixForm {
        PmixForm { client: self.client, tag: self.tag, expects }
    }

    fn ticket(&self, expects: Expects) -> Ticket {
        self.caller.ticket(server::ReplyForm::Pmix(self.form(expects)))
    }

    fn send(&mut self, write: impl FnOnce(&mut Packer, &Exchange)) -> WireResult<()> {
        let mut body = Packer::new(self.client.encoding);
        write(&mut body, self.caller.exchange);
        self.caller.send(super::frame(self.tag, body));
        Ok(())
    }

    fn status(&mut self, status: i32) -> WireResult<()> {
        self.send(|body, _| _ = body.one().signed(4, status.into()))
    }

    fn ask(&mut self, question: WireQuestion, expects: Expects) -> WireResult<()> {
        let ticket = self.ticket(expects);
        self.caller.exchange.ask(self.client.proc, question, ticket);
        Ok(())
    }

    fn infos(&mut self) -> WireResult<Vec<Info>> {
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

    /// Reads a list of processes and of directives, and waits for all those processes to do the same.
    fn fence(&mut self, purpose: String, expects: impl FnOnce(Vec<Info>) -> Expects) -> WireResult<()> {
        let names = self.fields.list(ProcName::read)?;
        let expects = expects(self.infos()?);
        match resolve(self.caller.exchange, &names).filter(|members| members.contains(self.client.proc)) {
            Some(members) => {
                self.detail += &format!(" of {members}");
                let ticket = self.ticket(expects);
                let now = self.caller.now;
                self.caller.exchange.enter_fence(
                    FenceKey { members, purpose },
                    self.client.proc,
                    Protocol::Pmix,
                    Some(ticket),
                    now,
                );
                Ok(())
            }
            None => self.status(status::BAD_PARAM),
        }
    }
}

/// `None` if any of the names is not of this job.
fn resolve(exchange: &Exchange, names: &[ProcName]) -> Option<Procs> {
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
    request.status(status::SUCCESS)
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
        let [mut near, mut far] = [(); 2].map(|()| Committed { encoding, bytes: Default::default() });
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
            if is_launchers || Info::is_set(&directives, "pmix.immediate") {
                exchange.resolutions.push((ticket, Resolution::Data(proc, exchange.committed(proc).cloned())));
            } else {
                exchange.fetch(proc, ticket);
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
                body.one().signed(4, status::SUCCESS.into()).one().bytes(&blob.into_bytes());
            })
        }
        _ => request.status(status::NOT_FOUND),
    }
}

fn publish(request: &mut PmixRequest) -> WireResult<()> {
    const UNTIL_FIRST_READ: u64 = 1;
    request.fields.one()?.unsigned(4)?;
    let (directives, pairs): (Vec<_>, Vec<_>) =
        request.infos()?.into_iter().partition(|info| info.key.starts_with("pmix."));
    let once = Info::find(&directives, "pmix.persist").and_then(PmixValue::as_number) == Some(UNTIL_FIRST_READ);
    request.detail = pairs.iter().map(|pair| format!(" {}", pair.key)).collect();
    let name = |pair: Info| Name { value: pack_name(&pair.value), key: pair.key, owner: request.client.proc };
    let names = pairs.into_iter().map(name).collect();
    request.ask(WireQuestion::Publish { names, once }, Expects::Status)
}

fn lookup(request: &mut PmixRequest) -> WireResult<()> {
    let keys = request.keys()?;
    let directives = request.infos()?;
    let seconds = Info::find(&directives, "pmix.timeout").and_then(PmixValue::as_number).filter(|&seconds| seconds > 0);
    let timeout = match Info::find(&directives, "pmix.wait") {
        Some(_) => Duration::from_secs(seconds.unwrap_or(u64::MAX).min(u32::MAX.into())),
        None => Duration::ZERO,
    };
    request.ask(WireQuestion::Lookup { keys, timeout }, Expects::Status)
}

fn unpublish(request: &mut PmixRequest) -> WireResult<()> {
    let keys = request.keys()?;
    request.ask(WireQuestion::Unpublish { keys }, Expects::Status)
}

fn spawn(request: &mut PmixRequest) -> WireResult<()> {
    let job_directives = request.infos()?;
    let apps = request.fields.list(|fields| super::spawn::read_app(fields, &job_directives))?;
    request.ask(WireQuestion::Spawn(Spawn { apps, stored: Vec::new() }), Expects::Status)
}

/// Answers that there are no process sets beyond those which MPI itself defines.
fn query(request: &mut PmixRequest) -> WireResult<()> {
    let queries = request.fields.list(|fields| {
        let keys = fields.signed(4).and_then(|count| fields.repeat(count as u64, Unpacker::text))?;
        fields.size().and_then(|count| fields.repeat(count, Info::read))?;
        Ok(keys)
    })?;
    request.detail = format!(" {}", queries.concat().join(" "));
    let answer = |key: &String| match key.as_str() {
        "pmix.qry.psetnum" => Some(Info::new(key, PmixValue::number(kind::SIZE, 0u8))),
        _ => None,
    };
    match queries.iter().flatten().map(answer).collect::<Option<Vec<_>>>() {
        Some(infos) => request.send(|body, _| _ = body.one().signed(4, 0).list(&infos, |to, info| info.write(to))),
        None => request.status(status::NOT_SUPPORTED),
    }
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

/// Takes note of the files that a client wants removed after it, such as its shared memory.
fn job_control(request: &mut PmixRequest) -> WireResult<()> {
    request.fields.list(ProcName::read)?;
    let directives = request.infos()?;
    // muster cannot spare parts of a folder, so one with such parts is left alone.
    let takes_folders =
        Info::is_set(&directives, "pmix.clnup.recurse") && Info::find(&directives, "pmix.clnup.ignore").is_none();
    let is_cleanup =
        |info: &&Info| info.key == "pmix.reg.cleanup" || (info.key == "pmix.reg.cleanupdir" && takes_folders);
    let paths =
        directives.iter().filter(is_cleanup).filter_map(|info| info.value.as_text()).flat_map(|paths| paths.split(','));
    let removals: Vec<_> =
        paths.filter(|path| path.starts_with('/')).map(|path| Effect::RemoveAtEnd(path.into())).collect();
    let status = if removals.is_empty() { status::NOT_SUPPORTED } else { status::SUCCESS };
    request.caller.exchange.effects.extend(removals);
    request.status(status)
}

fn group_construct(request: &mut PmixRequest) -> WireResult<()> {
    let group = request.fields.one()?.text()?;
    request.detail = format!(" {group}");
    request.fence(format!("construct {group}"), |directives| {
        let shared = Info::find(&directives, "pmix.grp.info").map_or(&[][..], PmixValue::items);
        Expects::Group(
            shared.iter().filter_map(PmixValue::as_info).filter(|info| info.key != "pmix.procid").cloned().collect(),
        )
    })
}

fn group_destruct(request: &mut PmixRequest) -> WireResult<()> {
    let group = request.fields.one()?.text()?;
    request.detail = format!(" {group}");
    // Older clients do not say who the members are, and muster keeps nothing for a group that would need them.
    if !request.client.lists_members() {
        return request.status(status::SUCCESS);
    }
    request.fence(format!("destruct {group}"), |_| Expects::Status)
}
