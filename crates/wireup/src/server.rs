//! The connections of one job on one node: which protocol each speaks, and where its requests and replies go.

use crate::exchange::{Effect, Exchange, Site};
use crate::{Parsed, pmi, pmix};
use muster_message::{self as message, Phase, Proc, Share, WireOrder, WorldId};
use muster_model::Protocol;
use std::collections::HashMap;
use std::time::Instant;

/// Chosen by the server's owner, and never used for a second connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub usize);

/// A request that waits, with all that is needed to word its reply.
#[derive(Debug)]
pub struct Ticket {
    pub connection: ConnectionId,
    pub form: Form,
}

#[derive(Debug)]
pub enum Form {
    Pmi(pmi::Form),
    Pmix(pmix::Form),
}

/// What a protocol needs to know of the connection on which it was called.
pub struct Caller<'a> {
    pub connection: ConnectionId,
    pub world: WorldId,
    /// Unknown on a port until the client has said who it is.
    pub proc: &'a mut Option<Proc>,
    pub exchange: &'a mut Exchange,
    pub now: Instant,
}

impl Caller<'_> {
    pub fn send(&mut self, bytes: Vec<u8>) {
        self.exchange.effects.push(Effect::Send(self.connection, bytes));
    }

    pub fn ticket(&self, form: Form) -> Ticket {
        Ticket { connection: self.connection, form }
    }

    pub fn known(&self) -> Parsed<Proc> {
        self.proc.ok_or_else(|| "a request came before the client had said which rank it is".into())
    }

    /// Takes the client's word for its rank, if that is one of this node's.
    pub fn identify(&mut self, rank: u32) -> Parsed<Proc> {
        let proc = Proc::new(self.world.0, rank);
        self.exchange
            .member(proc)
            .ok_or_else(|| format!("the client claims to be {proc}, which is not on this node"))?;
        Ok(*self.proc.insert(proc))
    }

    pub fn require(&self, protocol: Protocol) -> Parsed<()> {
        let offer = self.exchange.site.offer;
        if offer.includes(protocol) {
            Ok(())
        } else {
            Err(format!("it speaks {protocol}, but --mpi={offer} was chosen"))
        }
    }

    pub fn trace(&mut self, protocol: Protocol, request: impl FnOnce() -> String) {
        let proc = *self.proc;
        self.exchange.trace(|| format!("{} {protocol}: {}", describe(proc), request()));
    }
}

fn describe(proc: Option<Proc>) -> String {
    proc.map_or("a client".into(), |proc| proc.to_string())
}

#[derive(Debug)]
enum Session {
    Pmi(pmi::Session),
    Pmix(pmix::Session),
}

#[derive(Debug)]
struct Connection {
    world: WorldId,
    proc: Option<Proc>,
    session: Option<Session>,
    /// The start of a request whose rest has not come yet.
    unread: Vec<u8>,
}

#[derive(Debug)]
pub struct Server {
    exchange: Exchange,
    connections: HashMap<ConnectionId, Connection>,
}

impl Server {
    pub fn new(site: Site) -> Self {
        Self { exchange: Exchange::new(site), connections: HashMap::new() }
    }

    pub fn site(&self) -> &Site {
        &self.exchange.site
    }

    pub fn add_world(&mut self, world: &message::World) {
        self.exchange.add_world(world);
    }

    /// Admits this node's ranks of a world that has been added.
    pub fn seat(&mut self, share: &Share, crowded: bool) {
        self.exchange.site.crowded = crowded;
        self.exchange.seat(share);
    }

    /// `proc` is known for a descriptor that was made for one rank, and not for a client that came to a port.
    pub fn open(&mut self, id: ConnectionId, world: WorldId, proc: Option<Proc>) {
        self.connections.insert(id, Connection { world, proc, session: None, unread: Vec::new() });
    }

    pub fn closed(&mut self, id: ConnectionId) {
        self.connections.remove(&id);
    }

    pub fn proc_of(&self, id: ConnectionId) -> Option<Proc> {
        self.connections.get(&id)?.proc
    }

    pub fn receive(&mut self, id: ConnectionId, bytes: &[u8], now: Instant) {
        let Some(Connection { world, proc, session, unread }) = self.connections.get_mut(&id) else { return };
        unread.extend_from_slice(bytes);
        let Some(first) = unread.first() else { return };
        // PMI starts with a word, and PMIx with a header whose first field is -1.
        let session = session.get_or_insert_with(|| match first {
            0xff => Session::Pmix(pmix::Session::default()),
            _ => Session::Pmi(pmi::Session::default()),
        });
        let mut caller = Caller { connection: id, world: *world, proc, exchange: &mut self.exchange, now };
        let mut taken = 0;
        let problem = loop {
            let served = match session {
                Session::Pmi(session) => session.serve(&unread[taken..], &mut caller),
                Session::Pmix(session) => session.serve(&unread[taken..], &mut caller),
            };
            match served {
                Ok(Some(length)) => taken += length,
                Ok(None) => return drop(unread.drain(..taken)),
                Err(problem) => break problem,
            }
        };
        let (who, problem) = (describe(*proc), muster_model::printable(problem));
        let notice = format!("closed the wire-up connection of {who}: {problem}");
        self.exchange.effects.extend([Effect::Notice(notice), Effect::Close(id)]);
        self.closed(id);
    }

    pub fn obey(&mut self, order: WireOrder) {
        self.exchange.obey(order);
    }

    pub fn rank_ended(&mut self, proc: Proc) -> Phase {
        self.exchange.rank_ended(proc)
    }

    /// How far the rank has come, and whether it waits in a fence.
    pub fn progress(&self, proc: Proc) -> (Phase, bool) {
        (self.exchange.member(proc).map(|member| member.phase).unwrap_or_default(), self.exchange.is_in_fence(proc))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.exchange.deadline()
    }

    pub fn tick(&mut self, now: Instant) {
        self.exchange.tick(now);
    }

    /// All that has become due since the last call.
    pub fn effects(&mut self) -> Vec<Effect> {
        for (Ticket { connection, form }, outcome) in std::mem::take(&mut self.exchange.outcomes) {
            let reply = match form {
                Form::Pmi(form) => form.reply(outcome, &self.exchange),
                Form::Pmix(form) => form.reply(outcome, &mut self.exchange),
            };
            if self.connections.contains_key(&connection) {
                self.exchange.effects.push(Effect::Send(connection, reply));
            }
        }
        std::mem::take(&mut self.exchange.effects)
    }
}

#[cfg(test)]
mod tests;
