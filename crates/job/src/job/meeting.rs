//! The job's side of meeting other launches. There is no server: each launch keeps what is its own, and tells the others.
//!
//! - A job joins only when a rank needs that: for a name in its group, for a port of Open MPI's, or to connect.
//! - It has a copy of each name that another launch lets it see. Only a name's owner tells the others of its removal.
//! - A world of another launch becomes a guest, with an id of this job's. Fences and gets then work on it as on any other.

use super::Job;
use crate::fences::Release;
use crate::names::{NameChange, NameClient, is_about_port};
use muster_message::{Committed, FenceId, GuestWorld, JointFence, MeetingCall, MeetingNews, Order, PeerId, PeerNote};
use muster_message::{Name, Proc, RangeSet, WireAnswer, WireOrder, WireQuestion, World, WorldId};
use muster_model::{NodeId, RankMap};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// How long a job waits for a launch that does not answer, such as one that has been suspended.
const PATIENCE: Duration = Duration::from_secs(10);

/// The asker of a fetch that is for other launches.
const OTHER_LAUNCH: NodeId = NodeId(u32::MAX);

/// A world by its launch's name and its id there.
type WorldOfLaunch = (String, WorldId);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Stage {
    #[default]
    Apart,
    Joining {
        has_all_links: bool,
        deadline: Instant,
    },
    Joined,
}

#[derive(Debug, Default)]
struct Peer {
    /// Known from its greeting on.
    job: Option<String>,
    /// The first link to that launch. Sending on no other keeps the notes in order.
    is_used: bool,
    is_in_group: bool,
    has_sent_names: bool,
}

impl Peer {
    fn may_see(&self, key: &str) -> bool {
        self.is_used && (self.is_in_group || is_about_port(key))
    }
}

#[derive(Debug)]
struct Search {
    asker: NameClient,
    worlds: Vec<WorldOfLaunch>,
    deadline: Instant,
}

#[derive(Debug, Default)]
struct Arrivals {
    own: Option<Release>,
    /// Each launch with the context that it offers.
    others: BTreeMap<String, u64>,
}

#[derive(Debug, Default)]
pub(super) struct Meeting {
    group: Option<String>,
    stage: Stage,
    peers: BTreeMap<PeerId, Peer>,
    calls: Vec<MeetingCall>,
    /// The questions about names that wait until the group's names are known.
    deferred: Vec<(NameClient, Proc, WireQuestion)>,
    searches: Vec<Search>,
    asked_for: BTreeSet<WorldOfLaunch>,
    /// The launches that have gone.
    departed: BTreeSet<String>,
    guests: BTreeMap<WorldOfLaunch, WorldId>,
    fences: BTreeMap<JointFence, Arrivals>,
    /// The fetches that are under way, each with the commits that its asker has seen.
    fetches_for_nodes: Vec<(Proc, u32, NodeId)>,
    fetches_for_peers: Vec<(Proc, u32, PeerId)>,
}

impl Meeting {
    pub fn new(group: Option<String>) -> Self {
        Self { group, ..Self::default() }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let joining = if let Stage::Joining { deadline, .. } = self.stage { Some(deadline) } else { None };
        self.searches.iter().map(|search| search.deadline).chain(joining).min()
    }

    fn join(&mut self, now: Instant) {
        if self.stage == Stage::Apart {
            self.stage = Stage::Joining { has_all_links: false, deadline: now + PATIENCE };
            self.calls.push(MeetingCall::Join);
        }
    }

    fn link_to(&self, job: &str) -> Option<PeerId> {
        self.peers.iter().find(|(_, peer)| peer.is_used && peer.job.as_deref() == Some(job)).map(|(&id, _)| id)
    }

    /// False if there is no link to that launch.
    fn tell(&mut self, job: &str, note: PeerNote) -> bool {
        let link = self.link_to(job);
        self.calls.extend(link.map(|id| MeetingCall::Tell(id, note)));
        link.is_some()
    }

    fn pass_on(&mut self, change: NameChange) {
        if let NameChange::Removed(name) = &change
            && let Some(owner) = &name.launch
        {
            self.tell(owner, PeerNote::Removed(name.key.clone()));
            return;
        }
        for (&id, peer) in &self.peers {
            let note = match &change {
                NameChange::Removed(name) => peer.may_see(&name.key).then(|| PeerNote::Removed(name.key.clone())),
                NameChange::Published(names) => {
                    Some(visible(names.iter(), peer)).filter(|names| !names.is_empty()).map(PeerNote::Published)
                }
            };
            self.calls.extend(note.map(|note| MeetingCall::Tell(id, note)));
        }
    }
}

fn visible<'a>(names: impl Iterator<Item = &'a Name>, peer: &Peer) -> Vec<Name> {
    names.filter(|name| peer.may_see(&name.key)).cloned().collect()
}

/// The inverse of the name that the wire-up gives a world.
fn parse_world_name(name: &str) -> Option<WorldOfLaunch> {
    let (job, number) = name.rsplit_once('@').filter(|(job, _)| job.starts_with(crate::NAME_PREFIX))?;
    Some((job.into(), WorldId(number.parse::<u32>().ok()?.checked_sub(1)?)))
}

impl Job {
    /// What the owner must pass on to the meeting. It does so ahead of [`Job::actions`], so that the other launches have
    /// a name by the time that its rank hears that it is published.
    pub fn meeting_calls(&mut self) -> Vec<MeetingCall> {
        self.pass_on_name_changes();
        std::mem::take(&mut self.meeting.calls)
    }

    fn pass_on_name_changes(&mut self) {
        for change in std::mem::take(&mut self.names.changes) {
            self.meeting.pass_on(change);
        }
    }

    /// Joins the meeting if the question may concern other launches. Gives the question back unless it must wait for that.
    pub(super) fn join_meeting_for(
        &mut self,
        asker: NameClient,
        proc: Proc,
        question: WireQuestion,
        now: Instant,
    ) -> Option<WireQuestion> {
        let is_for_port = match &question {
            WireQuestion::Publish(names) => names.iter().any(|name| is_about_port(&name.key)),
            WireQuestion::Lookup { keys, .. } | WireQuestion::Unpublish { keys, .. } => {
                keys.iter().any(|key| is_about_port(key))
            }
            _ => return Some(question),
        };
        if is_for_port || self.meeting.group.is_some() {
            self.meeting.join(now);
        }
        // The two sides of a port wait for each other anyway.
        if is_for_port || !matches!(self.meeting.stage, Stage::Joining { .. }) || self.meeting.group.is_none() {
            return Some(question);
        }
        self.meeting.deferred.push((asker, proc, question));
        None
    }

    pub fn hear_meeting(&mut self, news: MeetingNews, now: Instant) {
        self.pass_on_name_changes();
        let meeting = &mut self.meeting;
        match news {
            MeetingNews::Linked(id) => {
                meeting.peers.insert(id, Peer::default());
                let hello = PeerNote::Hello { job: self.setup.name.clone(), group: meeting.group.clone() };
                meeting.calls.push(MeetingCall::Tell(id, hello));
            }
            MeetingNews::Joined => {
                if let Stage::Joining { has_all_links, .. } = &mut meeting.stage {
                    *has_all_links = true;
                }
            }
            MeetingNews::Said(id, note) => self.hear_peer(id, note),
            MeetingNews::Left(id) => {
                // Its last notes may still be on their way over another link.
                if let Some(job) = meeting.peers.remove(&id).and_then(|peer| peer.job)
                    && meeting.peers.values().all(|peer| peer.job.as_ref() != Some(&job))
                {
                    self.lose_peer(job);
                }
            }
        }
        self.advance_meeting(now);
    }

    fn hear_peer(&mut self, id: PeerId, note: PeerNote) {
        let meeting = &mut self.meeting;
        let Some(peer) = meeting.peers.get_mut(&id) else { return };
        match note {
            PeerNote::Hello { job, group } => {
                let is_in_group = group.is_some() && group == meeting.group;
                let is_used = meeting.link_to(&job).is_none();
                let peer = Peer { job: Some(job), is_used, is_in_group, has_sent_names: false };
                let names = visible(self.names.own(), &peer);
                meeting.peers.insert(id, peer);
                meeting.calls.push(MeetingCall::Tell(id, PeerNote::Published(names)));
            }
            note => {
                peer.has_sent_names = true;
                if let Some(job) = peer.job.clone() {
                    self.take_note(id, job, note);
                }
            }
        }
    }

    fn take_note(&mut self, id: PeerId, job: String, note: PeerNote) {
        match note {
            PeerNote::Hello { .. } => {}
            PeerNote::Published(mut names) => {
                names.iter_mut().for_each(|name| name.launch = Some(job.clone()));
                self.names.add(names);
            }
            PeerNote::Removed(key) => self.names.remove_for(&job, &key),
            PeerNote::AskForWorld(world) => {
                let hosts = self.places.iter().map(|place| place.host.clone()).collect();
                let layout = self.own_world(world).map(|world| (world.map.clone(), hosts));
                self.meeting.calls.push(MeetingCall::Tell(id, PeerNote::World(world, layout)));
            }
            PeerNote::World(world, Some((map, hosts))) => self.admit_guest(GuestWorld { job, id: world, hosts }, map),
            PeerNote::World(world, None) => {
                let wanted = (job, world);
                self.meeting.asked_for.remove(&wanted);
                let failed = self.meeting.searches.extract_if(.., |search| search.worlds.contains(&wanted));
                self.names.answers.extend(failed.map(|search| (search.asker, WireAnswer::NotFound)));
            }
            PeerNote::Arrived { fence, context } => {
                self.meeting.fences.entry(fence).or_default().others.insert(job, context);
                self.end_joint_fences();
            }
            PeerNote::Fetch { world, rank, after } => {
                let proc = Proc { world, rank };
                self.meeting.fetches_for_peers.push((proc, after, id));
                if self.own_world(world).is_some_and(|world| rank.0 < world.map.size()) {
                    self.fetch(proc, after, OTHER_LAUNCH);
                } else {
                    self.pass_on_fetched(proc, after, OTHER_LAUNCH, None);
                }
            }
            PeerNote::Fetched { world, rank, after, data } => {
                let guest = self.meeting.guests.get(&(job, world)).map(|&world| Proc { world, rank });
                self.answer_fetches(|proc, seen| Some(proc) == guest && seen == after, data.as_ref());
            }
        }
    }

    fn own_world(&self, id: WorldId) -> Option<&World> {
        self.worlds.get(id.index()).map(|state| &state.world).filter(|world| world.guest.is_none())
    }

    fn admit_guest(&mut self, guest: GuestWorld, map: RankMap) {
        let id = WorldId(self.worlds.len() as u32);
        if *self.meeting.guests.entry((guest.job.clone(), guest.id)).or_insert(id) == id {
            self.announce_world(World { id, map, guest: Some(guest), ..World::default() }, RangeSet::default(), None);
        }
    }

    fn lose_peer(&mut self, job: String) {
        self.names.drop_copies(|name| name.launch.as_ref() == Some(&job));
        let guests = self.meeting.guests.iter().filter(|((owner, _), _)| *owner == job);
        let worlds: Vec<_> = guests.map(|(_, &world)| world).collect();
        self.answer_fetches(|proc, _| worlds.contains(&proc.world), None);
        self.meeting.departed.insert(job);
        self.end_joint_fences();
    }

    pub(super) fn find_worlds(&mut self, asker: NameClient, names: &[String], now: Instant) {
        let worlds = names.iter().map(|name| parse_world_name(name).filter(|(job, _)| *job != self.setup.name));
        let Some(worlds) = worlds.collect() else { return self.names.answers.push((asker, WireAnswer::NotFound)) };
        self.meeting.join(now);
        self.meeting.searches.push(Search { asker, worlds, deadline: now + PATIENCE });
        self.advance_meeting(now);
    }

    /// Answers the questions that need wait no longer.
    pub(super) fn advance_meeting(&mut self, now: Instant) {
        let meeting = &mut self.meeting;
        for mut search in std::mem::take(&mut meeting.searches) {
            search.worlds.retain(|world| !meeting.guests.contains_key(world));
            if search.worlds.is_empty() {
                self.names.answers.push((search.asker, WireAnswer::Done));
            } else if search.deadline <= now || search.worlds.iter().any(|(job, _)| meeting.departed.contains(job)) {
                self.names.answers.push((search.asker, WireAnswer::Unreachable));
            } else {
                for world in &search.worlds {
                    if !meeting.asked_for.contains(world) && meeting.tell(&world.0, PeerNote::AskForWorld(world.1)) {
                        meeting.asked_for.insert(world.clone());
                    }
                }
                meeting.searches.push(search);
            }
        }
        if let Stage::Joining { has_all_links, deadline } = meeting.stage
            && (deadline <= now || (has_all_links && meeting.peers.values().all(|peer| peer.has_sent_names)))
        {
            meeting.stage = Stage::Joined;
            for (asker, proc, question) in std::mem::take(&mut meeting.deferred) {
                self.answer(asker, proc, question, now);
            }
        }
    }

    /// The job's own members have all entered a fence that has guests too.
    pub(super) fn enter_joint_fence(&mut self, release: Release) {
        let FenceId { key, round } = &release.fence;
        let member = |(id, ranks): (WorldId, &RangeSet)| match &self.world(id).guest {
            Some(guest) => (guest.job.clone(), guest.id, ranks.clone()),
            None => (self.setup.name.clone(), id, ranks.clone()),
        };
        let mut members: Vec<_> = key.members.worlds().map(member).collect();
        members.sort();
        let fence = JointFence { members, purpose: key.purpose.clone(), round: *round };
        for job in BTreeSet::from_iter(fence.members.iter().map(|(job, ..)| job)) {
            self.meeting
                .tell(job, PeerNote::Arrived { fence: fence.clone(), context: self.context_to_offer(&release) });
        }
        self.meeting.fences.entry(fence).or_default().own = Some(release);
        self.end_joint_fences();
    }

    /// All launches take the highest that is offered. Its upper half keeps it apart from each one's own contexts.
    fn context_to_offer(&self, release: &Release) -> u64 {
        let mark = self.setup.name.bytes().fold(0u32, |mark, byte| mark.wrapping_mul(257).wrapping_add(byte.into()));
        (u64::from(mark >> 1 | 1) << 32) + release.context
    }

    fn end_joint_fences(&mut self) {
        for (joint, mut arrivals) in std::mem::take(&mut self.meeting.fences) {
            let jobs = joint.members.iter().map(|(job, ..)| job);
            let missing: Vec<_> =
                jobs.filter(|&job| *job != self.setup.name && !arrivals.others.contains_key(job)).collect();
            let is_broken = missing.iter().any(|job| self.meeting.departed.contains(*job));
            match arrivals.own.take_if(|_| is_broken || missing.is_empty()) {
                Some(Release { fence, nodes, .. }) if is_broken => {
                    self.send(&nodes, Order::Wire(WireOrder::Broken { fence, answer: WireAnswer::Unreachable }));
                }
                Some(release) => {
                    let context = arrivals.others.into_values().fold(self.context_to_offer(&release), u64::max);
                    let Release { fence, nodes, puts, .. } = release;
                    self.send(&nodes, Order::Wire(WireOrder::Release { fence, context, puts }));
                }
                None => _ = self.meeting.fences.insert(joint, arrivals),
            }
        }
    }

    /// The other launches have been told that this one has arrived, so a rank's time limit ends the fence for all its own.
    pub(super) fn give_up_joint_fence(&mut self, fence: &FenceId) {
        let mut all = self.meeting.fences.values_mut();
        if let Some(Release { fence, nodes, .. }) = all.find_map(|it| it.own.take_if(|own| own.fence == *fence)) {
            self.send(&nodes, Order::Wire(WireOrder::Broken { fence, answer: WireAnswer::TimedOut }));
        }
    }

    pub(super) fn fetch_from_guest(&mut self, proc: Proc, after: u32, asker: NodeId) {
        let GuestWorld { job, id, .. } = self.worlds[proc.world.index()].world.guest.as_ref().expect("it is a guest");
        if self.meeting.tell(job, PeerNote::Fetch { world: *id, rank: proc.rank, after }) {
            self.meeting.fetches_for_nodes.push((proc, after, asker));
        } else {
            self.pass_on_fetched(proc, after, asker, None);
        }
    }

    fn answer_fetches(&mut self, is_meant: impl Fn(Proc, u32) -> bool, data: Option<&Committed>) {
        let answered = self.meeting.fetches_for_nodes.extract_if(.., |&mut (proc, after, _)| is_meant(proc, after));
        for (proc, after, asker) in Vec::from_iter(answered) {
            self.pass_on_fetched(proc, after, asker, data.cloned());
        }
    }

    pub(super) fn pass_on_fetched(&mut self, proc: Proc, after: u32, asker: NodeId, data: Option<Committed>) {
        if asker != OTHER_LAUNCH {
            return self.send_to(asker, Order::Wire(WireOrder::Fetched { proc, after, data }));
        }
        for (.., peer) in self.meeting.fetches_for_peers.extract_if(.., |fetch| (fetch.0, fetch.1) == (proc, after)) {
            let note = PeerNote::Fetched { world: proc.world, rank: proc.rank, after, data: data.clone() };
            self.meeting.calls.push(MeetingCall::Tell(peer, note));
        }
    }
}
