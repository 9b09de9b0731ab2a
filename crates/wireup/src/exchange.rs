//! What requests mean, whichever protocol brought them: the store, the fences, and questions for the job.
//!
//! - Each ticket is answered at most once, through `resolutions`, and the protocol that made it words the reply.
//! - A key that a rank puts is visible on its node at once, and on the others after the next fence.
//! - What ranks have stored on one node is bounded by [`MAX_STORED_BYTES`].

mod commits;
mod fences;

pub use commits::{LATER_COMMIT_TIMEOUT, Wanted};
pub use fences::FenceEntry;

use crate::fence::LocalFences;
use crate::server::{ConnectionId, ReplyForm, Ticket};
use crate::world::{LocalMember, LocalWorld};
use crate::{Family, pmix};
use muster_message::{self as message, Committed, Departure, FenceId, Phase, Proc, Procs, WireAnswer};
use muster_message::{QuestionId, WireOrder, WireQuestion, WireReport, WorldId, WorldShare};
use muster_model::{NodeId, Offer, Stream};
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
    /// The universe does not grow with spawns.
    pub is_universe_fixed: bool,
    pub offer: Offer,
    /// The job's private folder on this node; [`Effect::MakeFolder`] comes before any client hears of it.
    pub folder: String,
    /// Ranks outnumber the node's cores.
    pub crowded: bool,
    pub has_intel_mpi: bool,
    pub trace: bool,
    /// Where the job was typed.
    pub working_folder: PathBuf,
    /// The job goes on when ranks die or nodes are lost.
    pub may_lose_ranks: bool,
    /// No client gets an answer before `WireOrder::Proceed`.
    pub awaits_debugger: bool,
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
    Released { members: Procs, context: u64, notes: Vec<(String, String)> },
    Answer(WireAnswer),
    Data(Proc, Option<Committed>),
    Attribute(Option<String>),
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
    /// When a rank will have waited in a fence for as long as it wanted to.
    fence_limits: Vec<(Instant, FenceId, Proc)>,
    /// What ranks here have brought to the PMIx fences that they wait in.
    fence_notes: Vec<fences::Notes>,
    pub added_members: pmix::AddedMembers,
    reads: commits::Reads,
    /// The ranks that the job goes on without.
    gone: Procs,
    /// Those of them that have failed.
    pub failed: Procs,
    pub events: pmix::Events,
    /// What the clients will be sent once the debugger has found the ranks.
    withheld: Vec<Effect>,
    attribute_waiters: Vec<(WorldId, String, Ticket)>,
    /// The requests that are answered once the job is stopping.
    stop_waiters: Vec<Ticket>,
    is_stopping: bool,
    stored_bytes: usize,
    placed: u32,
    has_warned: bool,
}

impl Exchange {
    pub fn new(config: ServerConfig) -> Self {
        Self { config, ..Self::default() }
    }

    pub fn add_world(&mut self, world: &message::World) {
        let own = self.worlds.values().filter(|earlier| !earlier.is_guest());
        let ranks_before = own.fold(0, |sum: u32, earlier| sum.saturating_add(earlier.map.size()));
        self.worlds.insert(world.id, LocalWorld::new(world, &self.config, ranks_before));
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

    /// Without those of other launches.
    pub fn own_worlds(&self) -> impl Iterator<Item = &LocalWorld> {
        self.worlds.values().filter(|world| !world.is_guest())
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
        if member.phase == Phase::Finalized {
            member.shared_with_groups.clear();
        }
        member.phase = Phase::Connected;
        member.has_fenced = false;
        member.client.get_or_insert((connection, family));
    }

    pub fn finalize(&mut self, proc: Proc, connection: ConnectionId) {
        self.member_mut(proc).phase = Phase::Finalized;
        self.serve_readers(proc);
        self.disconnect(proc, connection);
    }

    /// Frees the rank for a wrapper's next program.
    pub fn disconnect(&mut self, proc: Proc, connection: ConnectionId) {
        self.member_mut(proc).client.take_if(|(client, _)| *client == connection);
        self.events.forget(connection);
    }

    pub fn is_in_fence(&self, proc: Proc) -> bool {
        self.fences.holds(proc)
    }

    pub fn trace(&mut self, line: impl FnOnce() -> String) {
        if self.config.trace {
            self.effects.push(Effect::Notice(format!("wireup: {}", muster_model::printable(line()))));
        }
    }

    /// A client may repeat a bad request without end, so only the first is mentioned.
    pub fn warn_once(&mut self, notice: String) {
        if !std::mem::replace(&mut self.has_warned, true) {
            self.effects.push(Effect::Notice(notice));
        }
    }

    pub fn report(&mut self, report: WireReport) {
        self.effects.push(Effect::Report(report));
    }

    pub fn abort(&mut self, proc: Proc, code: i32, message: String) {
        self.report(WireReport::Abort { proc, code, message });
    }

    pub fn answer_when_stopping(&mut self, ticket: Ticket) {
        if self.is_stopping {
            self.resolutions.push((ticket, Resolution::Answer(WireAnswer::Done)));
        } else {
            self.stop_waiters.push(ticket);
        }
    }

    pub fn begin_stop(&mut self) {
        self.is_stopping = true;
        let answered = self.stop_waiters.drain(..).map(|ticket| (ticket, Resolution::Answer(WireAnswer::Done)));
        self.resolutions.extend(answered);
    }

    pub fn ask(&mut self, proc: Proc, question: WireQuestion, ticket: Ticket) {
        self.asked += 1;
        self.questions.insert(QuestionId(self.asked), ticket);
        self.report(WireReport::Ask { id: QuestionId(self.asked), proc, question });
    }

    fn make_room(&mut self, added: usize, freed: usize) -> Result<(), String> {
        let stored_bytes = (self.stored_bytes + added).saturating_sub(freed);
        if stored_bytes > MAX_STORED_BYTES {
            return Err(format!("the job has stored more than the limit of {} MiB", MAX_STORED_BYTES >> 20));
        }
        self.stored_bytes = stored_bytes;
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

    pub fn obey(&mut self, order: WireOrder) {
        match order {
            WireOrder::Release { fence, context, puts } => {
                self.release(&fence, context, puts);
                // A group's values are committed with its replies, and the next order may already ask for them.
                self.word_replies();
            }
            WireOrder::Broken { fence, answer } => self.break_fence(&fence, &answer),
            WireOrder::Withdrawn { fence, proc } => self.leave_fence(&fence, proc),
            WireOrder::Gone(procs, departure) => self.go_on_without(&procs, departure),
            WireOrder::Event(event) => pmix::pass_on_event(self, event),
            WireOrder::Proceed => {
                self.config.awaits_debugger = false;
                self.effects.splice(..0, std::mem::take(&mut self.withheld));
            }
            WireOrder::Answer { id, answer } => {
                self.resolutions.extend(self.questions.remove(&id).map(|ticket| (ticket, Resolution::Answer(answer))));
            }
            WireOrder::Fetch { proc, after, asker } => self.serve_other_node(proc, after, asker),
            WireOrder::Fetched { proc, after, data } => self.take_fetched(proc, after, data),
        }
    }

    fn go_on_without(&mut self, procs: &Procs, departure: Departure) {
        self.gone.insert_all(procs);
        // Earlier arrivals may be held up on their way, by an agent that waits for a node with no ranks left.
        if !std::mem::replace(&mut self.config.may_lose_ranks, true) {
            self.fences.complete_plain_ones_anew();
        }
        if departure != Departure::Finished {
            self.failed.insert_all(procs);
            pmix::tell_of_failure(self, procs, departure);
        }
        if departure == Departure::Lost {
            self.give_up_fetching(procs);
        }
        self.arrive_where_complete();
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
        let limits = self.fence_limits.iter().map(|&(at, ..)| at);
        limits.chain(self.fences.deadline()).chain(self.reads.deadline()).chain(self.events.deadline()).min()
    }

    pub fn tick(&mut self, now: Instant) {
        self.check_fences(now);
        self.check_readers(now);
        pmix::check_heartbeats(self, now);
    }

    fn word_replies(&mut self) {
        while !self.resolutions.is_empty() {
            for (Ticket { connection, form }, resolution) in std::mem::take(&mut self.resolutions) {
                let reply = match form {
                    ReplyForm::Pmi(form) => Some(form.reply(resolution, self)),
                    ReplyForm::Pmix(form) => form.resume(connection, resolution, self),
                };
                self.effects.extend(reply.map(|reply| Effect::Send(connection, reply)));
            }
        }
    }

    /// All that has become due since the last call, with the replies to the requests that had to wait.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.word_replies();
        if self.config.awaits_debugger {
            self.withheld.extend(self.effects.extract_if(.., |effect| matches!(effect, Effect::Send(..))));
        }
        std::mem::take(&mut self.effects)
    }
}
