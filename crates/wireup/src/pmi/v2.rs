//! The commands of PMI-2, with Slurm's ring exchange.

use super::text::{PmiFields, encode_v2};
use super::{PmiSession, ask, look_up, port_or_failure, publish, spawn, unpublish};
use crate::WireResult;
use crate::exchange::{Exchange, Resolution};
use crate::server::{self, CallingClient};
use muster_message::{Proc, WireAnswer, WireQuestion};
use muster_model::Protocol;

/// What a PMI-2 reply must repeat of its request.
#[derive(Debug)]
pub struct Pmi2Form {
    command: String,
    /// A threaded client's tag, which the reply must repeat.
    thread: Option<String>,
    proc: Proc,
}

impl Pmi2Form {
    fn encode(&self, rc: &str, fields: &[(&str, &str)]) -> Vec<u8> {
        let command = format!("{}-response", self.command);
        let head = [("cmd", &*command)].into_iter().chain(self.thread.as_deref().map(|tag| ("thrid", tag)));
        encode_v2(&head.chain([("rc", rc)]).chain(fields.iter().copied()).collect::<Vec<_>>())
    }

    fn ok(&self, fields: &[(&str, &str)]) -> Vec<u8> {
        self.encode("0", fields)
    }

    fn failed(&self, reason: &str) -> Vec<u8> {
        self.encode("1", &[("errmsg", reason)])
    }

    fn found(&self, value: Option<String>) -> Vec<u8> {
        value.map_or_else(|| self.ok(&[("found", "FALSE")]), |value| self.ok(&[("found", "TRUE"), ("value", &value)]))
    }

    pub fn reply(self, resolution: Resolution, exchange: &Exchange) -> Vec<u8> {
        match resolution {
            Resolution::Attribute(value) => self.found(value),
            Resolution::Answer(WireAnswer::Spawned(world)) => self.ok(&[("jobid", &exchange.world(world).name)]),
            Resolution::Answer(answer) => match port_or_failure(&answer) {
                // Slurm's client reads `value`, and MPICH's `port`.
                Ok(Some(port)) => self.ok(&[("found", "TRUE"), ("value", &port), ("port", &port)]),
                Ok(None) => self.ok(&[]),
                Err(reason) => self.failed(reason),
            },
            Resolution::Released { .. } if self.command == "ring" => {
                let world = exchange.world(self.proc.world);
                let rank = self.proc.rank.0;
                let size = world.map.size();
                let offered = |side, rank| world.store.get(&ring_key(side, rank % size)).map_or("", String::as_str);
                let left = offered("ring-right", rank + size - 1);
                let right = offered("ring-left", rank + 1);
                self.ok(&[("ring-count", &rank.to_string()), ("ring-left", left), ("ring-right", right)])
            }
            _ => self.ok(&[]),
        }
    }
}

fn ring_key(side: &str, rank: u32) -> String {
    format!("muster-{side}-{rank}")
}

pub fn serve(session: &mut PmiSession, request: &PmiFields, caller: &mut CallingClient) -> WireResult<()> {
    if request.command() == "fullinit" && caller.proc.is_none() {
        caller.identify_or_set_apart(request.number("pmirank").or_else(|_| request.number("srcid"))?)?;
    }
    let proc = caller.known()?;
    let form = Pmi2Form { command: request.command().into(), thread: request.get("thrid").map(Into::into), proc };
    let exchange = &mut *caller.exchange;
    let reply = match request.command() {
        "fullinit" => {
            caller.connect(Protocol::Pmi2)?;
            let exchange = &*caller.exchange;
            let world = exchange.world(proc.world);
            let [rank, size, app] =
                [proc.rank.0, world.map.size(), world.map.app_of(proc.rank).0].map(|n| n.to_string());
            let mut fields = vec![("pmi-version", "2"), ("pmi-subversion", "0"), ("rank", &rank), ("size", &size)];
            fields.extend([("appnum", &*app), ("debugged", "FALSE"), ("pmiverbose", "FALSE")]);
            fields.extend(world.parent.map(|parent| ("spawner-jobid", &*exchange.world(parent.world).name)));
            form.ok(&fields)
        }
        "finalize" => {
            session.finalize(caller)?;
            form.ok(&[])
        }
        "job-getid" => form.ok(&[("jobid", &exchange.world(proc.world).name)]),
        "job-connect" | "job-disconnect" => match exchange.world_named(request.text("jobid")?) {
            Some(_) => form.ok(&[("kvscopy", "FALSE")]),
            None => form.failed("no such job"),
        },
        "kvs-put" => exchange.put(proc.world, request.text("key")?, request.text("value")?).map(|()| form.ok(&[]))?,
        "kvs-get" | "info-getjobattr" => form.found(session.get(caller, request.get("jobid"), request.text("key")?)),
        "info-putnodeattr" => {
            exchange.put_node_attribute(proc.world, request.text("key")?, request.text("value")?)?;
            form.ok(&[])
        }
        _ => return serve_later(session, request, caller, form),
    };
    caller.send(reply);
    Ok(())
}

/// The commands that get their reply later, or none.
fn serve_later(
    session: &mut PmiSession,
    request: &PmiFields,
    caller: &mut CallingClient,
    form: Pmi2Form,
) -> WireResult<()> {
    let proc = form.proc;
    let question = match request.command() {
        "kvs-fence" => return session.enter_barrier(caller, Protocol::Pmi2, super::PmiForm::V2(form)),
        "ring" => {
            for side in ["ring-left", "ring-right"] {
                caller.exchange.put(proc.world, &ring_key(side, proc.rank.0), request.text(side)?)?;
            }
            return session.enter_barrier(caller, Protocol::Pmi2, super::PmiForm::V2(form));
        }
        "info-getnodeattr" => {
            let wait = request.get("wait").is_some_and(|wait| wait.eq_ignore_ascii_case("true"));
            let ticket = caller.ticket(server::ReplyForm::Pmi(super::PmiForm::V2(form)));
            caller.exchange.get_node_attribute(proc.world, request.text("key")?, wait, ticket);
            return Ok(());
        }
        "abort" => {
            let message = request.get("msg").or(request.get("message")).unwrap_or_default();
            caller.exchange.abort(proc, request.number("exitcode").unwrap_or(1), message.into());
            return Ok(());
        }
        "name-publish" => publish(proc, request.text("name")?, request.text("port")?),
        "name-lookup" => look_up(request.text("name")?),
        "name-unpublish" => unpublish(request.text("name")?),
        "spawn" => WireQuestion::Spawn(spawn::V2.read_all(request)?),
        _ => {
            caller.send(form.failed("not supported"));
            return Ok(());
        }
    };
    ask(caller, question, super::PmiForm::V2(form))
}
