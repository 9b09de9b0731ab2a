//! What PMIx clients have committed, and the gets that wait for it, on this node or another.

use super::{Exchange, Resolution};
use crate::pmix;
use crate::server::Ticket;
use muster_message::{Committed, Encoding, Phase, Proc, Procs, WireAnswer, WireReport};
use muster_model::NodeId;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

/// How long a get without a time limit waits for a later commit. OpenPMIx's own server waits as long.
pub const LATER_COMMIT_TIMEOUT: Duration = Duration::from_secs(2);

/// What a get waits for.
#[derive(Debug, Default)]
pub struct Wanted {
    /// `None` takes the rank's first commit, whatever that holds.
    pub key: Option<String>,
    pub deadline: Option<Instant>,
}

/// The gets that wait, by the rank that they ask about.
#[derive(Debug, Default)]
pub(super) struct Reads {
    here: HashMap<Proc, Vec<(Ticket, Wanted)>>,
    /// Each node with the number of commits that it has seen.
    elsewhere: HashMap<Proc, Vec<(NodeId, u32)>>,
    /// The ranks elsewhere that have been asked for more than so many commits.
    fetching: HashSet<(Proc, u32)>,
    /// What ranks elsewhere have committed, as fetched since the last fence.
    pub fetched: HashMap<Proc, Committed>,
    /// No earlier than this does any get's time end.
    next_check: Option<Instant>,
    /// Some get has begun to wait for a later commit since the last tick.
    has_new_waiter: bool,
}

impl Reads {
    pub fn deadline(&self) -> Option<Instant> {
        self.next_check
    }
}

impl Exchange {
    /// Replaces what the rank has committed for readers on this node and elsewhere.
    pub fn commit(&mut self, proc: Proc, mut data: [Committed; 2]) -> Result<(), String> {
        for part in &mut data {
            part.bytes.extend_from_slice(&self.member_mut(proc).shared_with_groups);
        }
        let size = |data: &[Committed; 2]| data.iter().map(|part| part.bytes.len()).sum();
        self.make_room(size(&data), self.member(proc).and_then(|member| member.committed.as_ref()).map_or(0, size))?;
        let count = self.commits_seen(proc).saturating_add(1);
        for part in &mut data {
            part.count = count;
        }
        self.member_mut(proc).committed = Some(data);
        self.serve_readers(proc);
        Ok(())
    }

    /// Commits packed pairs on the rank's behalf, for all readers. They outlast its own later commits.
    pub fn add_to_commit(&mut self, proc: Proc, encoding: Encoding, pairs: &[u8]) {
        if pairs.is_empty() {
            return;
        }
        self.stored_bytes += 3 * pairs.len();
        let member = self.member_mut(proc);
        member.shared_with_groups.extend_from_slice(pairs);
        let nothing = || [(); 2].map(|()| Committed { encoding, count: 0, bytes: Default::default() });
        for part in member.committed.get_or_insert_with(nothing) {
            part.bytes.extend_from_slice(pairs);
            part.count = part.count.saturating_add(1);
        }
        self.serve_readers(proc);
    }

    /// What the rank has committed for readers here, if that is at hand.
    pub fn committed(&self, proc: Proc) -> Option<&Committed> {
        self.member(proc).map_or_else(|| self.reads.fetched.get(&proc), |member| Some(&member.committed.as_ref()?[0]))
    }

    fn commits_seen(&self, proc: Proc) -> u32 {
        self.committed(proc).map_or(0, |data| data.count)
    }

    /// Makes the next get ask the rank's node anew.
    pub fn forget_fetched(&mut self, proc: Proc) {
        self.reads.fetched.remove(&proc);
    }

    /// Waits until the rank has committed what is wanted, or never will. However many ask, another node is asked once.
    pub fn fetch(&mut self, proc: Proc, ticket: Ticket, wanted: Wanted) {
        self.reads.here.entry(proc).or_default().push((ticket, wanted));
        self.serve_readers(proc);
    }

    pub(super) fn serve_other_node(&mut self, proc: Proc, after: u32, asker: NodeId) {
        // A world that could not be started has no members.
        if self.member(proc).is_none() {
            return self.report(WireReport::Fetched { proc, after, asker, data: None });
        }
        self.reads.elsewhere.entry(proc).or_default().push((asker, after));
        self.serve_readers(proc);
    }

    pub(super) fn take_fetched(&mut self, proc: Proc, after: u32, data: Option<Committed>) {
        if !self.reads.fetching.remove(&(proc, after)) || !self.reads.here.contains_key(&proc) {
            return;
        }
        let is_last = data.is_none() && after == self.commits_seen(proc);
        self.reads.fetched.extend(data.map(|data| (proc, data)));
        self.serve_readers_here(proc, is_last);
    }

    /// No answer will come from these ranks' nodes.
    pub(super) fn give_up_fetching(&mut self, procs: &Procs) {
        self.reads.fetching.retain(|&(proc, _)| !procs.contains(proc));
        for proc in procs.iter() {
            self.serve_readers_here(proc, true);
        }
    }

    pub(super) fn serve_readers(&mut self, proc: Proc) {
        // Behind a wrapper, a program that has committed nothing may be followed by one that does.
        let is_last = self
            .member(proc)
            .is_some_and(|it| it.has_ended || (it.phase == Phase::Finalized && it.committed.is_some()));
        self.serve_readers_here(proc, is_last);
        for (asker, after) in self.reads.elsewhere.remove(&proc).unwrap_or_default() {
            let far = self.member(proc).and_then(|member| member.committed.as_ref()).map(|[_, far]| far);
            let data = far.filter(|far| far.count > after).cloned();
            if data.is_some() || is_last {
                self.report(WireReport::Fetched { proc, after, asker, data });
            } else {
                self.reads.elsewhere.entry(proc).or_default().push((asker, after));
            }
        }
    }

    /// A key in the wrong scope is there too, and its reader learns at once that it cannot have it.
    fn has_committed(&self, proc: Proc, wanted: &Wanted) -> bool {
        let holds = |data: &Committed| wanted.key.as_ref().is_none_or(|key| pmix::holds_key(data, key));
        match self.member(proc) {
            Some(member) => member.committed.iter().flatten().any(holds),
            None => self.reads.fetched.get(&proc).is_some_and(holds),
        }
    }

    /// `is_last` says that the rank will commit no more.
    fn serve_readers_here(&mut self, proc: Proc, is_last: bool) {
        let Some(readers) = self.reads.here.remove(&proc) else { return };
        let after = self.commits_seen(proc);
        let mut waiting = Vec::new();
        for (ticket, wanted) in readers {
            if is_last || self.has_committed(proc, &wanted) {
                self.resolutions.push((ticket, Resolution::Data(proc, self.committed(proc).cloned())));
                continue;
            }
            self.reads.has_new_waiter |= after > 0 && wanted.deadline.is_none();
            self.reads.next_check = self.reads.next_check.into_iter().chain(wanted.deadline).min();
            waiting.push((ticket, wanted));
        }
        if waiting.is_empty() {
            return;
        }
        self.reads.here.insert(proc, waiting);
        if self.member(proc).is_none() && self.reads.fetching.insert((proc, after)) {
            self.report(WireReport::Fetch { proc, after });
        }
    }

    pub(super) fn check_readers(&mut self, now: Instant) {
        if !std::mem::take(&mut self.reads.has_new_waiter) && self.reads.next_check.is_none_or(|at| now < at) {
            return;
        }
        for (proc, mut readers) in std::mem::take(&mut self.reads.here) {
            for (_, wanted) in readers.iter_mut().filter(|_| self.commits_seen(proc) > 0) {
                wanted.deadline.get_or_insert(now + LATER_COMMIT_TIMEOUT);
            }
            let late = readers.extract_if(.., |(_, wanted)| wanted.deadline.is_some_and(|at| at <= now));
            self.resolutions.extend(late.map(|(ticket, _)| (ticket, Resolution::Answer(WireAnswer::TimedOut))));
            if !readers.is_empty() {
                self.reads.here.insert(proc, readers);
            }
        }
        self.reads.next_check = self.reads.here.values().flatten().filter_map(|(_, wanted)| wanted.deadline).min();
    }
}
