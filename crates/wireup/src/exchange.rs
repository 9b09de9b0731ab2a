//! What requests mean, whichever protocol brought them: the store, the fences, and questions for the job.
//!
//! - Each ticket is answered at most once, through `resolutions`, and the protocol that made it words the reply.
//! - A key that a rank puts is visible on its node at once, and on the others after the next fence.
//! - What ranks have stored on one node is bounded by [`MAX_STORED_BYTES`].

use crate::Family;
use crate::fence::LocalFences;
use crate::server::{ConnectionId, ReplyForm, Ticket};
use crate::world::{LocalMember, LocalWorld, world_name};
use muster_message::{self as message, Committed, FenceArrival, FenceId, FenceKey, Phase, Proc, Procs, WireAnswer};
use muster_message::{QuestionId, RangeSet, WireOrder, WireQuestion, WireReport, WorldId, WorldShare};
use muster_model::{Identity, NodeId, Offer, Protocol, Stream};
use std::collections::{BTreeMap, HashMap};
use std::{path::PathBuf, time::Instant};

/// The most that one job's ranks may put into the stores of one node.
const MAX_STORED_BYTES: usize = 1 << 30;

/// Where and for whom a server works.
#[derive(Clone, Debug, Default)]
pub struct ServerConfig {
    pub job: String,
    pub node: NodeId,
    pub hosts: Vec<String>,
    pub universe: u32,
    /// PMI clients are told that the universe has no size.
    pub is_universe_unbounded: bool,
    pub offer: Offer,
    /// The job's private folder on this node; [`Effect::MakeFolder`] comes before any client hears of it.
    pub folder: String,
    /// Ranks outnumber the node's cores.
    pub crowded: bool,
    pub has_intel_mpi: bool,
    pub trace: bool,
}

impl ServerConfig {
    pub fn host(&self, node: NodeId) -> &str {
        self.hosts.get(node.index()).map_or("", String::as_str)
    }
}

/// What the server's owner must do, in this order.
#[derive(Debug, PartialEq)]
pub enum Effect {
    Send(ConnectionId, Vec<u8>),
    Close(ConnectionId),
    Report(WireReport),
    Notice(String),
    /// Text that a rank wants shown as its own output.
    Print(Proc, Stream, Vec<u8>),
    MakeFolder,
    RemoveAtEnd(PathBuf),
}

/// The end of a request that could not be answered at once.
#[derive(Debug)]
pub enum Resolution {
    Released { members: Procs, context: u64 },
    Answer(WireAnswer),
    Data(Proc, Option<Committed>),
    Attribute(Option<String>),
}

/// Who waits for a rank to commit.
#[derive(Debug)]
enum CommitWaiter {
    Here(Ticket),
    On(NodeId),
}

/// The state that all of a node's connections share.
#[derive(Debug, Default)]
pub struct Exchange {
    pub config: ServerConfig,
    pub effects: Vec<Effect>,
    pub resolutions: Vec<(Ticket, Resolution)>,
    worlds: BTreeMap<WorldId, LocalWorld>,
    /// A rank that has entered a fence without waiting has no ticket.
    fences: LocalFences<Option<Ticket>>,
    questions: HashMap<QuestionId, Ticket>,
    asked: u32,
    readers: HashMap<Proc, Vec<CommitWaiter>>,
    /// What ranks on other nodes have committed, as fetched since the last fence.
    fetched: HashMap<Proc, Committed>,
    attribute_waiters: Vec<(WorldId, String, Ticket)>,
    stored_bytes: usize,
    placed: u32,
}

impl Exchange {
    pub fn new(config: ServerConfig) -> Self {
        Self { config, ..Self::default() }
    }

    pub fn add_world(&mut self, world: &message::World) {
        let words = world.programs.first().map(|program| program.argv_for(&Identity::default())).unwrap_or_default();
        let known = LocalWorld {
            id: world.id,
            name: world_name(&self.config.job, world.id),
            map: world.map.clone(),
            parent: world.parent,
            command: words.join(" ".as_ref()).to_string_lossy().into(),
            store: world.stored.iter().cloned().collect(),
            ..LocalWorld::default()
        };
        self.worlds.insert(world.id, known);
    }

    pub fn add_ranks(&mut self, share: &WorldShare) {
        let node = self.config.node;
        let first = self.placed;
        self.world_mut(share.world).add_ranks(node, share, first);
        self.placed += share.rank_bindings.len() as u32;
    }

    pub fn world(&self, id: WorldId) -> &LocalWorld {
        &self.worlds[&id]
    }

    pub fn world_mut(&mut self, id: WorldId) -> &mut LocalWorld {
        self.worlds.get_mut(&id).expect("the job announces a world before it speaks of it")
    }

    pub fn world_named(&self, name: &str) -> Option<&LocalWorld> {
        self.worlds.values().find(|world| world.name == name)
    }

    /// `None` for a rank that is not on this node.
    pub fn member(&self, proc: Proc) -> Option<&LocalMember> {
        self.worlds.get(&proc.world)?.members.get(&proc.rank)
    }

    fn member_mut(&mut self, proc: Proc) -> &mut LocalMember {
        self.world_mut(proc.world).members.get_mut(&proc.rank).expect("only this node's ranks connect or end here")
    }

    pub fn set_family(&mut self, proc: Proc, family: Family) {
        self.member_mut(proc).family = Some(family);
    }

    /// The family of the program that is the rank now, unless that is the client on `connection`.
    pub fn taken_by(&self, proc: Proc, connection: ConnectionId) -> Option<Family> {
        let (client, family) = self.member(proc)?.client?;
        (client != connection).then_some(family)
    }

    pub fn connect(&mut self, proc: Proc, connection: ConnectionId, family: Family) {
        let member = self.member_mut(proc);
        member.phase = Phase::Connected;
        member.client.get_or_insert((connection, family));
    }

    pub fn finalize(&mut self, proc: Proc, connection: ConnectionId) {
        self.member_mut(proc).phase = Phase::Finalized;
        self.disconnect(proc, connection);
    }

    /// Frees the rank for a wrapper's next program.
    pub fn disconnect(&mut self, proc: Proc, connection: ConnectionId) {
        self.member_mut(proc).client.take_if(|(client, _)| *client == connection);
    }

    pub fn is_in_fence(&self, proc: Proc) -> bool {
        self.fences.holds(proc)
    }

    pub fn trace(&mut self, line: impl FnOnce() -> String) {
        if self.config.trace {
            self.effects.push(Effect::Notice(format!("wireup: {}", muster_model::printable(line()))));
        }
    }

    fn report(&mut self, report: WireReport) {
        self.effects.push(Effect::Report(report));
    }

    pub fn abort(&mut self, proc: Proc, code: i32, message: String) {
        self.report(WireReport::Abort { proc, code, message });
    }

    pub fn ask(&mut self, proc: Proc, question: WireQuestion, ticket: Ticket) {
        self.asked += 1;
        self.questions.insert(QuestionId(self.asked), ticket);
        self.report(WireReport::Ask { id: QuestionId(self.asked), proc, question });
    }

    fn make_room(&mut self, added: usize, freed: usize) -> Result<(), String> {
        self.stored_bytes = (self.stored_bytes + added).saturating_sub(freed);
        if self.stored_bytes > MAX_STORED_BYTES {
            return Err(format!("the job has stored more than the limit of {} MiB", MAX_STORED_BYTES >> 20));
        }
        Ok(())
    }

    /// The value shows on this node at once, and on the others after the world's next fence.
    pub fn put(&mut self, world: WorldId, key: &str, value: &str) -> Result<(), String> {
        self.make_room(2 * (key.len() + value.len()) + 100, 0)?;
        let world = self.world_mut(world);
        world.store.insert(key.into(), value.into());
        world.new_puts.push((key.into(), value.into()));
        Ok(())
    }

    pub fn put_node_attribute(&mut self, world: WorldId, key: &str, value: &str) -> Result<(), String> {
        self.make_room(key.len() + value.len() + 100, 0)?;
        self.world_mut(world).node_attributes.insert(key.into(), value.into());
        let served = self.attribute_waiters.extract_if(.., |waiter| waiter.0 == world && waiter.1 == key);
        self.resolutions.extend(served.map(|(_, _, ticket)| (ticket, Resolution::Attribute(Some(value.into())))));
        Ok(())
    }

    /// Waits for the attribute only while every rank that could set it is still there.
    pub fn get_node_attribute(&mut self, world: WorldId, key: &str, wait: bool, ticket: Ticket) {
        let known = self.world(world);
        match known.node_attributes.get(key).cloned() {
            None if wait && !known.members.values().any(|member| member.has_ended) => {
                self.attribute_waiters.push((world, key.into(), ticket));
            }
            value => self.resolutions.push((ticket, Resolution::Attribute(value))),
        }
    }

    /// `key.members` must hold `proc`, and only ranks that exist.
    pub fn enter_fence(&mut self, key: FenceKey, proc: Proc, protocol: Protocol, ticket: Option<Ticket>, now: Instant) {
        let worlds = &self.worlds;
        let here = self.config.node;
        let extent = |members: &Procs| {
            let mut nodes = RangeSet::default();
            let mut local = 0;
            for (world, ranks) in members.worlds().map(|(id, ranks)| (&worlds[&id], ranks)) {
                local += world.map.ranks_on(here).filter(|rank| ranks.contains(rank.0)).count();
                if ranks.len() == world.map.size() {
                    nodes.insert_all(&world.nodes());
                } else {
                    for rank in ranks.iter() {
                        nodes.insert(world.map.node_of(muster_model::Rank(rank)).0);
                    }
                }
            }
            (nodes, local)
        };
        let Some(complete) = self.fences.enter(key, extent, (proc, protocol, ticket), now) else { return };
        let fence = complete.fence;
        let nodes = complete.nodes;
        let arrived = RangeSet::one(here.0);
        let world = self.world_mut(proc.world);
        let carries_puts = fence.key.purpose == FenceKey::BARRIER;
        let puts = if carries_puts { std::mem::take(&mut world.new_puts) } else { Vec::new() };
        // Only the job can hand out a context, which plain fences do without.
        let is_plain = fence.key.purpose.is_empty() || fence.key.is_pmi();
        if nodes == arrived && !complete.was_told && is_plain {
            self.release(&fence, 0, Vec::new());
        } else {
            self.report(WireReport::Arrived(FenceArrival { fence, nodes, arrived, puts }));
        }
    }

    fn release(&mut self, fence: &FenceId, context: u64, puts: Vec<(String, String)>) {
        let Some(tickets) = self.fences.release(fence) else { return };
        if let Some((world, _)) = fence.key.members.worlds().next() {
            self.world_mut(world).store.extend(puts);
        }
        self.fetched.clear();
        let released = |ticket| (ticket, Resolution::Released { members: fence.key.members.clone(), context });
        self.resolutions.extend(tickets.into_iter().flatten().map(released));
    }

    /// Replaces what the rank has committed for readers on this node and elsewhere.
    pub fn commit(&mut self, proc: Proc, data: [Committed; 2]) -> Result<(), String> {
        let size = |data: &[Committed; 2]| data.iter().map(|part| part.bytes.len()).sum();
        self.make_room(size(&data), self.member(proc).and_then(|member| member.committed.as_ref()).map_or(0, size))?;
        self.member_mut(proc).committed = Some(data);
        self.serve_readers(proc);
        Ok(())
    }

    /// Adds packed pairs to what the rank has committed, for all readers.
    pub fn add_to_commit(&mut self, proc: Proc, pairs: &[u8]) {
        self.stored_bytes += 2 * pairs.len();
        for part in self.member_mut(proc).committed.iter_mut().flatten() {
            part.bytes.extend_from_slice(pairs);
        }
    }

    /// What the rank has committed for readers here, if that is at hand.
    pub fn committed(&self, proc: Proc) -> Option<&Committed> {
        self.member(proc).map_or_else(|| self.fetched.get(&proc), |member| Some(&member.committed.as_ref()?[0]))
    }

    /// Waits until the rank has committed or ended. However many ask, another node is asked once.
    pub fn fetch(&mut self, proc: Proc, ticket: Ticket) {
        if let Some(data) = self.committed(proc) {
            return self.resolutions.push((ticket, Resolution::Data(proc, Some(data.clone()))));
        }
        if self.member(proc).is_none() && !self.readers.contains_key(&proc) {
            self.report(WireReport::Fetch(proc));
        }
        self.readers.entry(proc).or_default().push(CommitWaiter::Here(ticket));
        self.serve_readers(proc);
    }

    fn serve_readers(&mut self, proc: Proc) {
        let is_settled = |member: &&LocalMember| member.committed.is_some() || member.has_ended;
        if self.readers.contains_key(&proc)
            && let Some(member) = self.member(proc).filter(is_settled)
        {
            let (near, far) = member.committed.clone().map(|[near, far]| (near, far)).unzip();
            self.hand_out(proc, &near, &far);
        }
    }

    fn hand_out(&mut self, proc: Proc, near: &Option<Committed>, far: &Option<Committed>) {
        for reader in self.readers.remove(&proc).unwrap_or_default() {
            match reader {
                CommitWaiter::Here(ticket) => self.resolutions.push((ticket, Resolution::Data(proc, near.clone()))),
                CommitWaiter::On(asker) => self.report(WireReport::Fetched { proc, asker, data: far.clone() }),
            }
        }
    }

    pub fn obey(&mut self, order: WireOrder) {
        match order {
            WireOrder::Release { fence, context, puts } => self.release(&fence, context, puts),
            WireOrder::Answer { id, answer } => {
                self.resolutions.extend(self.questions.remove(&id).map(|ticket| (ticket, Resolution::Answer(answer))));
            }
            WireOrder::Fetch { proc, asker } => {
                self.readers.entry(proc).or_default().push(CommitWaiter::On(asker));
                self.serve_readers(proc);
            }
            WireOrder::Fetched { proc, data } if self.readers.contains_key(&proc) => {
                self.hand_out(proc, &data, &None);
                self.fetched.extend(data.map(|data| (proc, data)));
            }
            WireOrder::Fetched { .. } => {}
        }
    }

    /// Lets go of all who wait for something that only this rank could give, and says how far it came.
    pub fn rank_ended(&mut self, proc: Proc) -> Phase {
        self.member_mut(proc).has_ended = true;
        self.serve_readers(proc);
        let waiters = self.attribute_waiters.extract_if(.., |waiter| waiter.0 == proc.world);
        self.resolutions.extend(waiters.map(|(_, _, ticket)| (ticket, Resolution::Attribute(None))));
        self.member_mut(proc).phase
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.fences.deadline()
    }

    pub fn tick(&mut self, now: Instant) {
        for (fence, protocol, mut waiting) in self.fences.stalled(now) {
            if fence.key.purpose == FenceKey::START_UP && waiting.iter().all(|proc| self.has_finalized(proc)) {
                // These clients have done without their peers.
                waiting = Procs::default();
            }
            self.report(WireReport::Stalled { fence, protocol, waiting });
        }
    }

    fn has_finalized(&self, proc: Proc) -> bool {
        self.member(proc).is_some_and(|member| member.phase == Phase::Finalized)
    }

    /// All that has become due since the last call, with the replies to the requests that had to wait.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        for (Ticket { connection, form }, resolution) in std::mem::take(&mut self.resolutions) {
            let reply = match form {
                ReplyForm::Pmi(form) => form.reply(resolution, self),
                ReplyForm::Pmix(form) => form.reply(resolution, self),
            };
            self.effects.push(Effect::Send(connection, reply));
        }
        std::mem::take(&mut self.effects)
    }
}
