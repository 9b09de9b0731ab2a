//! The connections of one job on one node: which protocol each speaks, and where its requests and replies go.
//!
//! - A connection's first bytes settle its protocol. Bytes that make no sense close that connection and no other.
//!   A request that is not served gets an answer that says so.
//! - A rank is one client at a time, from its greeting until it finalizes or goes. A second one is a subprocess, which
//!   gets a world of its own or is refused, and never enters the job's fences.
//! - Nothing blocks. A request that must wait leaves a [`Ticket`], and a reply for a closed connection is dropped.

use crate::alone::Alone;
use crate::exchange::{Effect, Exchange, ServerConfig};
use crate::{Family, WireResult, pmi, pmix};
use muster_message::{self as message, Phase, Proc, WireOrder, WorldId, WorldShare};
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
    pub form: ReplyForm,
}

/// What is needed to word a reply, in the protocol of its request.
#[derive(Debug)]
pub enum ReplyForm {
    Pmi(pmi::PmiForm),
    Pmix(pmix::PmixForm),
}

/// What a protocol needs to know of the connection on which it was called.
pub struct CallingClient<'a> {
    pub connection: ConnectionId,
    pub world: WorldId,
    /// Unknown on a port until the client has said who it is.
    pub proc: &'a mut Option<Proc>,
    pub exchange: &'a mut Exchange,
    pub now: Instant,
    role: ClientRole,
    family_of_parent: FamilyOfParent<'a>,
}

/// Finds the family of a rank whose program did not tell, from those of its processes that have started others.
pub type FamilyOfParent<'a> = &'a dyn Fn(Proc) -> Option<Family>;

/// What a client is to the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ClientRole {
    Rank,
    /// It has just turned out to be a subprocess of this rank, and its request must be served anew.
    SubprocessOf(Proc),
    /// It is served by an [`Alone`].
    Alone,
}

impl CallingClient<'_> {
    pub fn send(&mut self, bytes: Vec<u8>) {
        self.exchange.effects.push(Effect::Send(self.connection, bytes));
    }

    pub fn ticket(&self, form: ReplyForm) -> Ticket {
        Ticket { connection: self.connection, form }
    }

    pub fn known(&self) -> WireResult<Proc> {
        self.proc.ok_or_else(|| "a request came before the client had said which rank it is".into())
    }

    /// Takes the client's word for its rank, if that is one of this node's.
    pub fn identify(&mut self, rank: u32) -> WireResult<Proc> {
        let proc = Proc::new(self.world.0, rank);
        self.exchange
            .member(proc)
            .ok_or_else(|| format!("the client claims to be {proc}, which is not on this node"))?;
        Ok(*self.proc.insert(proc))
    }

    /// As [`identify`](Self::identify), for a PMI client on the port. That takes its rank and size from the server,
    /// so a rank's subprocess can be given a world of its own.
    pub fn identify_or_set_apart(&mut self, rank: u32) -> WireResult<Proc> {
        if self.role == ClientRole::Alone {
            return self.identify(0);
        }
        let proc = self.identify(rank)?;
        let is_foreign = self.family_of(proc) == Some(Family::OpenMpi);
        if is_foreign || self.exchange.taken_by(proc, self.connection).is_some() {
            self.role = ClientRole::SubprocessOf(proc);
            return Err("it is a subprocess".into());
        }
        Ok(proc)
    }

    fn family_of(&self, proc: Proc) -> Option<Family> {
        self.exchange.member(proc)?.family.or_else(|| (self.family_of_parent)(proc))
    }

    /// Makes the client its rank, unless a program of the other family is that already.
    pub fn connect(&mut self, protocol: Protocol) -> WireResult<()> {
        let proc = self.known()?;
        let family = Family::from(protocol);
        // A PMI client below the other family has been set apart by now.
        let below = || if family == Family::OpenMpi { self.family_of(proc) } else { None };
        if let Some(own) = self.exchange.taken_by(proc, self.connection).or_else(below).filter(|&own| own != family) {
            return Err(format!(
                "it comes from a subprocess that uses {family}, while the rank uses {own}. muster could not tell \
                 the rank's library from its program, so it cannot let the subprocess run alone; start the \
                 subprocess with 'muster run -n 1'"
            ));
        }
        self.exchange.connect(proc, self.connection, family);
        Ok(())
    }

    pub fn finalize(&mut self) -> WireResult<()> {
        self.exchange.finalize(self.known()?, self.connection);
        Ok(())
    }

    pub fn require(&self, protocol: Protocol) -> WireResult<()> {
        let offer = self.exchange.config.offer;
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
    Pmi(pmi::PmiSession),
    Pmix(pmix::PmixSession),
}

#[derive(Debug)]
struct ClientConnection {
    world: WorldId,
    proc: Option<Proc>,
    session: Option<Session>,
    /// The start of a request whose rest has not come yet.
    unread: Vec<u8>,
    alone: Option<Box<Alone>>,
}

/// Serves the wire-up of one job's ranks on one node. It has no socket and no clock of its own.
#[derive(Debug)]
pub struct Server {
    exchange: Exchange,
    connections: HashMap<ConnectionId, ClientConnection>,
    has_warned_of_second_program: bool,
}

impl Server {
    pub fn new(config: ServerConfig) -> Self {
        Self { exchange: Exchange::new(config), connections: HashMap::new(), has_warned_of_second_program: false }
    }

    pub fn config(&self) -> &ServerConfig {
        &self.exchange.config
    }

    pub fn add_world(&mut self, world: &message::World) {
        self.exchange.add_world(world);
    }

    /// A spawn has added to the job's hosts.
    pub fn set_hosts(&mut self, hosts: Vec<String>) {
        self.exchange.config.hosts = hosts;
    }

    /// Whether a PMI client is the rank now.
    pub fn speaks_pmi(&self, proc: Proc) -> bool {
        self.exchange.member(proc).and_then(|member| member.client).is_some_and(|(_, family)| family == Family::Mpich)
    }

    /// Admits this node's ranks of a world that has been added.
    pub fn add_ranks(&mut self, share: &WorldShare, crowded: bool) {
        self.exchange.config.crowded = crowded;
        self.exchange.add_ranks(share);
    }

    /// Offers the node's topology to a world's ranks.
    pub fn share_topology(&mut self, world: WorldId, topology: std::rc::Rc<dyn crate::SharedTopology>) {
        self.exchange.world_mut(world).shared_topology = Some(topology);
    }

    /// Says that the rank has no use for the node of each other rank. It still learns the ranks of each node.
    pub fn spare_locations(&mut self, proc: Proc) {
        self.exchange
            .world_mut(proc.world)
            .members
            .entry(proc.rank)
            .and_modify(|member| member.is_spared_locations = true);
    }

    /// Says that the rank's own program is of this family, so that a client of the other is a subprocess.
    pub fn set_family(&mut self, proc: Proc, family: Family) {
        self.exchange.set_family(proc, family);
    }

    /// `proc` is known for a descriptor that was made for one rank, and not for a client that came to a port.
    pub fn open(&mut self, id: ConnectionId, world: WorldId, proc: Option<Proc>) {
        self.connections.insert(id, ClientConnection { world, proc, session: None, unread: Vec::new(), alone: None });
    }

    pub fn closed(&mut self, id: ConnectionId) {
        if let Some(ClientConnection { proc: Some(proc), alone: None, .. }) = self.connections.remove(&id) {
            self.exchange.disconnect(proc, id);
        }
    }

    /// Serves the requests that these bytes complete.
    pub fn receive(&mut self, id: ConnectionId, bytes: &[u8], now: Instant) {
        self.receive_asking(id, bytes, now, &|_| None);
    }

    /// As [`receive`](Self::receive), for an owner that can see the ranks' processes. It is asked when a client greets.
    pub fn receive_asking(&mut self, id: ConnectionId, bytes: &[u8], now: Instant, family_of_parent: FamilyOfParent) {
        let Some(ClientConnection { world, proc, session, unread, alone }) = self.connections.get_mut(&id) else {
            return;
        };
        unread.extend_from_slice(bytes);
        let Some(first) = unread.first() else { return };
        // PMI starts with a word, and PMIx with a header whose first field is -1.
        let session = session.get_or_insert_with(|| match first {
            0xff => Session::Pmix(pmix::PmixSession::default()),
            _ => Session::Pmi(pmi::PmiSession::default()),
        });
        let mut taken = 0;
        let problem = loop {
            let (exchange, world, role) = match alone {
                Some(alone) => (&mut alone.exchange, WorldId(0), ClientRole::Alone),
                None => (&mut self.exchange, *world, ClientRole::Rank),
            };
            let mut caller = CallingClient { connection: id, world, proc, exchange, now, role, family_of_parent };
            let served = match session {
                Session::Pmi(session) => session.serve(&unread[taken..], &mut caller),
                Session::Pmix(session) => session.serve(&unread[taken..], &mut caller),
            };
            match (served, caller.role) {
                (_, ClientRole::SubprocessOf(parent)) => {
                    self.exchange.trace(|| format!("a subprocess of {parent} gets a world of its own"));
                    let is_same_family = self.exchange.taken_by(parent, id) == Some(Family::Mpich);
                    if is_same_family && !std::mem::replace(&mut self.has_warned_of_second_program, true) {
                        self.exchange.effects.push(Effect::Notice(format!(
                            "warning: {parent} has started a second MPI program before its first has finalized; the \
                             second runs alone, as rank 0 of 1"
                        )));
                    }
                    *alone = Some(Box::new(Alone::new(&self.exchange.config, id, parent)));
                    *proc = None;
                }
                (Ok(Some(length)), _) => taken += length,
                (Ok(None), _) => break None,
                (Err(problem), _) => break Some(problem),
            }
        };
        unread.drain(..taken);
        if let Some(alone) = alone {
            self.exchange.effects.extend(alone.effects(id));
        }
        if let Some(problem) = problem {
            let who = if alone.is_some() { "a rank's subprocess".into() } else { describe(*proc) };
            let notice = format!("closed the wire-up connection of {who}: {}", muster_model::printable(problem));
            self.exchange.effects.extend([Effect::Notice(notice), Effect::Close(id)]);
            self.closed(id);
        }
    }

    pub fn obey(&mut self, order: WireOrder) {
        self.exchange.obey(order);
    }

    /// The job's ending is decided, so the ranks that have aborted may exit.
    pub fn begin_stop(&mut self) {
        self.exchange.begin_stop();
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
        self.exchange.take_effects()
    }
}

#[cfg(test)]
mod tests;
