//! Who holds what, and the changes in a job's life.
//!
//! - No CPU that a running job holds for itself is another running job's, and no node gives more memory or devices than
//!   it has. [`Selector::audit`] checks the ledger against the holdings.
//! - A refused change leaves everything as it was.
//! - A node keeps its id for good, also when a new configuration leaves it out, since runs may still be on it.

mod account;
mod configure;
mod preempt;
mod question;

pub use account::NodeTotals;
pub(crate) use preempt::Eviction;
pub use question::{Answer, Ask, Question};
pub(crate) use question::{Keep, ResolvedAsk};

use crate::Refusal;
use crate::ledger::{HeldPart, Ledger};
use crate::site::Site;
use muster_model::NodeId;
use muster_model::resources::{Allocation, Cluster, Megabytes, NEVER, Outcome, Pause, RunId, Share, Time};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

/// A run that has begun and not finished.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    pub allocation: Allocation,
    pub priority: i32,
    pub began: Time,
    /// When it last began, was suspended or was resumed.
    pub since: Time,
    /// How much of its time limit was left at that moment.
    pub time_left: Option<Duration>,
    pub is_ready: bool,
    pub pause: Option<Pause>,
    /// A suspended run does not ask for its CPUs back before this.
    pub rests_until: Time,
    /// Why it was told to stop, and whether it will run again.
    pub stop: Option<(Outcome, bool)>,
}

impl Holding {
    /// When its time limit is up, unless it is suspended first.
    pub fn ends(&self) -> Time {
        self.time_left.filter(|_| self.pause.is_none()).map_or(NEVER, |left| self.since.saturating_add(left))
    }

    /// Whether it is suspended only until its CPUs are free.
    pub fn wants_cpus(&self, now: Time) -> bool {
        matches!(self.pause, Some(Pause::Displaced | Pause::Slice)) && self.stop.is_none() && self.rests_until <= now
    }

    fn part(&self) -> HeldPart {
        if self.pause.is_some() { HeldPart::MemoryAndDevices } else { HeldPart::All }
    }
}

/// Resources that are spoken for during a time: a named reservation, or backfill's for a waiting job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub start: Time,
    pub end: Time,
    pub allocation: Allocation,
}

impl Claim {
    pub(crate) fn overlaps(&self, start: Time, end: Time) -> bool {
        self.start < end && start < self.end
    }
}

/// Each run is in one of these lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Lists {
    /// By the end of the time limit.
    running: BTreeSet<(Time, RunId)>,
    /// By the moment of suspension.
    suspended: BTreeSet<(Time, RunId)>,
    stopping: BTreeSet<(Time, RunId)>,
}

impl Lists {
    fn place(&mut self, run: RunId, holding: &Holding) -> (&mut BTreeSet<(Time, RunId)>, (Time, RunId)) {
        match (holding.stop, holding.pause) {
            (Some(_), _) => (&mut self.stopping, (holding.since, run)),
            (None, Some(_)) => (&mut self.suspended, (holding.since, run)),
            (None, None) => (&mut self.running, (holding.ends(), run)),
        }
    }

    fn insert(&mut self, run: RunId, holding: &Holding) {
        let (list, key) = self.place(run, holding);
        list.insert(key);
    }

    fn remove(&mut self, run: RunId, holding: &Holding) {
        let (list, key) = self.place(run, holding);
        list.remove(&key);
    }
}

/// A refused change leaves everything as it was.
#[derive(Clone, Debug)]
pub struct Selector {
    site: Site,
    ledger: Ledger,
    /// The cluster without jobs, and with drained nodes back in service.
    empty: Ledger,
    holdings: HashMap<RunId, Holding>,
    lists: Lists,
    reservations: BTreeMap<String, Claim>,
}

impl Selector {
    pub fn new(cluster: Cluster) -> Result<Self, Refusal> {
        cluster.policy.check().map_err(Refusal::Invalid)?;
        let retired = vec![false; cluster.nodes.len()];
        let site = Site::new(cluster, retired);
        let (ledger, empty) = configure::empty_ledgers(&site);
        Ok(Self {
            site,
            ledger,
            empty,
            holdings: HashMap::new(),
            lists: Lists::default(),
            reservations: BTreeMap::new(),
        })
    }

    /// Node ids index this, and stay the same across changes of configuration.
    pub fn cluster(&self) -> &Cluster {
        &self.site.cluster
    }

    pub fn node_named(&self, name: &str) -> Result<NodeId, Refusal> {
        self.site.id_of(name)
    }

    pub fn holding(&self, run: RunId) -> Result<&Holding, Refusal> {
        self.holdings.get(&run).ok_or_else(|| Refusal::Invalid(format!("job {run} is not running")))
    }

    /// Every run that holds anything: the running ones by the ends of their time limits, then the others.
    pub fn holdings(&self) -> impl Iterator<Item = (RunId, &Holding)> {
        let Lists { running, suspended, stopping } = &self.lists;
        self.listed(running).chain(self.listed(suspended)).chain(self.listed(stopping))
    }

    pub fn reservations(&self) -> &BTreeMap<String, Claim> {
        &self.reservations
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = (RunId, &Holding)> {
        self.listed(&self.lists.running)
    }

    /// The one that has been suspended longest comes first.
    pub(crate) fn suspended(&self) -> impl Iterator<Item = (RunId, &Holding)> {
        self.listed(&self.lists.suspended)
    }

    pub(crate) fn first_to_end(&self) -> Option<(Time, RunId)> {
        self.lists.running.first().copied()
    }

    fn listed<'a>(&'a self, list: &'a BTreeSet<(Time, RunId)>) -> impl Iterator<Item = (RunId, &'a Holding)> {
        list.iter().map(|&(_, run)| (run, &self.holdings[&run]))
    }

    /// Gives a run the resources that a selection found. Its time limit counts from now.
    pub fn begin(&mut self, run: RunId, allocation: Allocation, ask: &Ask, now: Time) -> Result<(), Refusal> {
        if self.holdings.contains_key(&run) {
            return Err(Refusal::Invalid(format!("job {run} is running already")));
        }
        if !self.ledger.take(&self.site, &allocation, HeldPart::All) {
            return Err(Refusal::Invalid(format!("the resources for job {run} are not free")));
        }
        let reservation = ask.reservation.and_then(|name| self.reservations.get(name)).filter(|it| it.end != NEVER);
        let time_left = ask.time_limit.or(reservation.map(|reservation| reservation.end.saturating_sub(now)));
        let holding = Holding {
            allocation,
            priority: ask.priority,
            began: now,
            since: now,
            time_left,
            is_ready: false,
            pause: None,
            rests_until: Time::ZERO,
            stop: None,
        };
        self.lists.insert(run, &holding);
        self.holdings.insert(run, holding);
        Ok(())
    }

    /// The run's processes have started, so that it can be suspended and resized.
    pub fn ready(&mut self, run: RunId) -> Result<(), Refusal> {
        self.holding(run)?;
        self.holdings.entry(run).and_modify(|holding| holding.is_ready = true);
        Ok(())
    }

    /// Returns all that the run held.
    pub fn finish(&mut self, run: RunId) -> Result<Holding, Refusal> {
        let holding =
            self.holdings.remove(&run).ok_or_else(|| Refusal::Invalid(format!("job {run} is not running")))?;
        self.lists.remove(run, &holding);
        self.ledger.release(&self.site, &holding.allocation, holding.part());
        Ok(holding)
    }

    /// Frees the run's CPUs and stops its clock; memory and devices stay. For a suspended run it changes the reason.
    pub fn suspend(&mut self, run: RunId, pause: Pause, now: Time) -> Result<(), Refusal> {
        let holding = self.active(run)?;
        if holding.pause.is_none() {
            self.ledger.release(&self.site, &self.holdings[&run].allocation, HeldPart::Cpus);
        }
        self.change(run, |holding| {
            if holding.pause.replace(pause).is_none() {
                holding.time_left =
                    holding.time_left.map(|left| left.saturating_sub(now.saturating_sub(holding.since)));
                holding.since = now;
            }
        });
        Ok(())
    }

    /// Gives a suspended run its own CPUs back, if they are free.
    pub fn resume(&mut self, run: RunId, now: Time) -> Result<(), Refusal> {
        if self.active(run)?.pause.is_none() {
            return Err(Refusal::Invalid(format!("job {run} is not suspended")));
        }
        if !self.ledger.take(&self.site, &self.holdings[&run].allocation, HeldPart::Cpus) {
            return Err(Refusal::Invalid(format!("the CPUs of job {run} are in use")));
        }
        self.change(run, |holding| (holding.pause, holding.since, holding.rests_until) = (None, now, Time::ZERO));
        Ok(())
    }

    pub(crate) fn can_resume(&self, holding: &Holding) -> bool {
        let is_free =
            |(node, share)| self.ledger.used(node).admits(self.cluster().kind_of(node), share, HeldPart::Cpus);
        holding.allocation.shares().all(is_free)
    }

    pub(crate) fn rest_until(&mut self, run: RunId, until: Time) {
        self.change(run, |holding| holding.rests_until = until);
    }

    /// Notes that the run is on its way out. It keeps its resources until it finishes.
    pub fn stop(&mut self, run: RunId, cause: Outcome, requeue: bool) -> Result<(), Refusal> {
        self.holding(run)?;
        self.change(run, |holding| holding.stop = Some((cause, requeue)));
        Ok(())
    }

    /// Ends `from` and passes its resources to `run`, without their being free in between.
    pub fn take_over(&mut self, run: RunId, from: RunId) -> Result<Holding, Refusal> {
        if run == from || self.active(run)?.pause.is_some() || self.active(from)?.pause.is_some() {
            return Err(Refusal::Invalid(format!("jobs {run} and {from} must be two jobs that are not suspended")));
        }
        let given = self.finish(from)?;
        let mut allocation = self.holdings[&run].allocation.clone();
        let components = allocation.grants.iter().map(|grant| grant.component + 1).max().unwrap_or(0);
        allocation.grants.extend(given.allocation.grants.iter().cloned().map(|mut grant| {
            grant.component += components;
            grant
        }));
        self.reallocate(run, allocation);
        Ok(given)
    }

    pub fn give_up_node(&mut self, run: RunId, node: NodeId) -> Result<(), Refusal> {
        let held = &self.active(run)?.allocation;
        let name = &self.cluster().node(node).name;
        let kept = held.filter_map(|other, share| (other != node).then(|| share.clone()));
        if !held.touches(node) {
            return Err(Refusal::invalid(format!("job {run} has no part of {name}")));
        }
        if kept.grants.is_empty() {
            return Err(Refusal::invalid(format!("{name} is the only node of job {run}; cancel the job instead")));
        }
        self.reallocate(run, kept);
        Ok(())
    }

    /// Leaves the run at most `most` on each node.
    pub fn lower_memory(&mut self, run: RunId, most: Megabytes) -> Result<(), Refusal> {
        let held = &self.active(run)?.allocation;
        let largest = held.by_node().values().map(|share| share.memory).max().unwrap_or(0);
        if most > largest {
            return Err(Refusal::Invalid(format!(
                "job {run} holds {largest} MB on a node, and that can only be lowered"
            )));
        }
        let mut left = HashMap::new();
        let lowered = held.filter_map(|node, share| {
            let left = left.entry(node).or_insert(most);
            let memory = share.memory.min(*left);
            *left -= memory;
            Some(Share { memory, ..share.clone() })
        });
        self.reallocate(run, lowered);
        Ok(())
    }

    pub fn reserve(&mut self, name: &str, claim: Claim) -> Result<(), Refusal> {
        if self.reservations.contains_key(name) {
            return Err(Refusal::invalid(format!("there is a reservation '{name}' already")));
        }
        if claim.allocation.shares().any(|(node, _)| node.index() >= self.cluster().nodes.len()) {
            return Err(Refusal::invalid(format!("the reservation '{name}' has a node that the cluster lacks")));
        }
        self.reservations.insert(name.into(), claim);
        Ok(())
    }

    pub fn unreserve(&mut self, name: &str) -> Result<Claim, Refusal> {
        self.reservations.remove(name).ok_or_else(|| Refusal::invalid(format!("there is no reservation '{name}'")))
    }

    /// The holding of a run that is ready and not on its way out.
    fn active(&self, run: RunId) -> Result<&Holding, Refusal> {
        match self.holding(run)? {
            Holding { stop: Some(_), .. } => Err(Refusal::Invalid(format!("job {run} is being stopped"))),
            Holding { is_ready: false, .. } => Err(Refusal::Invalid(format!("job {run} is still starting"))),
            holding => Ok(holding),
        }
    }

    fn reallocate(&mut self, run: RunId, allocation: Allocation) {
        let Some(holding) = self.holdings.get_mut(&run) else { return };
        self.ledger.release(&self.site, &holding.allocation, holding.part());
        self.ledger.book(&self.site, &allocation, holding.part());
        holding.allocation = allocation;
    }

    fn change(&mut self, run: RunId, change: impl FnOnce(&mut Holding)) {
        let Some(holding) = self.holdings.get_mut(&run) else { return };
        self.lists.remove(run, holding);
        change(holding);
        self.lists.insert(run, holding);
    }
}
