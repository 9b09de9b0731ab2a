//! A scheduler with a stand-in for its agents, which keeps its own books from the decisions alone.

use crate::arbitrary::{Step, name};
use muster_model::resources::*;
use muster_model::{CpuSet, NodeId};
use muster_select::{Holding, Scheduler};
use std::collections::BTreeMap;
use std::time::Duration;

pub struct World {
    pub scheduler: Scheduler,
    /// Is given the accepted events and the decisions, and never decides.
    pub replica: Scheduler,
    pub now: Time,
    pub jobs: Vec<JobDemand>,
    pub starts: Vec<(RunId, Time)>,
}

impl World {
    pub fn new(cluster: &Cluster) -> Self {
        let [scheduler, replica] = [(); 2].map(|()| Scheduler::new(cluster.clone()).unwrap());
        Self { scheduler, replica, now: Time::ZERO, jobs: Vec::new(), starts: Vec::new() }
    }

    pub fn holdings(&self) -> BTreeMap<RunId, Holding> {
        holdings(&self.scheduler)
    }

    /// Returns whether the event was accepted.
    pub fn tell(&mut self, event: Event) -> bool {
        let before = (self.holdings(), self.scheduler.waiting());
        let Ok(decisions) = self.scheduler.tell(&event, self.now) else {
            assert_eq!(before, (self.holdings(), self.scheduler.waiting()), "the refused {event:?} changed something");
            return false;
        };
        self.replica.replay_event(&event, self.now).unwrap();
        self.note(&decisions);
        true
    }

    pub fn submit(&mut self, spec: JobDemand) -> bool {
        self.jobs.push(spec.clone());
        self.tell(Event::Submit(JobId(self.jobs.len() as u32 - 1), spec.into()))
    }

    pub fn decide(&mut self) {
        for _ in 0..1000 {
            let decisions = self.scheduler.decide(self.now);
            self.note(&decisions);
            if self.scheduler.next_deadline(self.now) != Some(self.now) {
                return;
            }
        }
        panic!("the scheduler never comes to rest");
    }

    fn note(&mut self, decisions: &[Decision]) {
        for decision in decisions {
            self.replica.replay_decision(decision, self.now).unwrap();
            if let Decision::Start(run, allocation) = decision {
                self.check_start(*run, allocation);
                self.starts.push((*run, self.now));
            }
        }
        self.scheduler.audit().unwrap();
        self.check_nothing_is_given_twice();

        assert_eq!(holdings(&self.scheduler), holdings(&self.replica));
        assert_eq!(self.scheduler.waiting(), self.replica.waiting());
    }

    fn check_start(&self, run: RunId, allocation: &Allocation) {
        let selector = self.replica.selector();
        let spec = &self.jobs[run.job.index()];
        for (demand, component) in spec.components.iter().zip(0..) {
            check_share(selector.cluster(), demand, allocation, component);
        }
        let ends = selector.holding(run).unwrap().ends();
        assert!(allocation.shares().all(|(node, _)| !selector.cluster().node(node).drained));
        for (name, claim) in
            selector.reservations().iter().filter(|(_, claim)| claim.start < ends && self.now < claim.end)
        {
            let is_own = spec.queueing.reservation.as_ref() == Some(name);
            assert!(is_own || !allocation.clashes_with(&claim.allocation), "job {run} starts on reserved CPUs");
        }
    }

    fn check_nothing_is_given_twice(&self) {
        let cluster = self.scheduler.selector().cluster();
        let holdings = self.holdings();
        for node in cluster.node_ids() {
            let kind = cluster.kind_of(node);
            let mut cpus = CpuSet::default();
            let mut memory = 0;
            let mut units = vec![0; kind.devices.len()];
            let mut sharing_modes = Vec::new();
            for (run, holding) in &holdings {
                for (_, share) in holding.allocation.shares().filter(|(other, _)| *other == node) {
                    memory += share.memory;
                    for &(device, held) in &share.devices {
                        units[device] += held;
                    }
                    if holding.pause.is_none() && share.sharing != SharingMode::Shared {
                        assert!(!cpus.intersects(&share.cpus), "job {run} has a CPU of another's");
                        cpus = cpus.union(&share.cpus);
                    }
                    sharing_modes.extend(holding.pause.is_none().then_some(share.sharing));
                }
            }
            assert!(cpus.is_subset(&kind.all_cpus()) && memory <= kind.memory);
            assert!(sharing_modes.len() == 1 || !sharing_modes.contains(&SharingMode::Node));
            for (device, &held) in kind.devices.iter().zip(&units) {
                assert!(held <= device.units && (held == 0 || device.slices_of.is_none_or(|whole| units[whole] == 0)));
            }
        }
    }

    /// Whatever waits has a reason, and a new job is not told a start in the past.
    pub fn check_reasons(&self) {
        let jobs = (0..self.jobs.len() as u32).map(|job| RunId::from(JobId(job)));
        let reasons: Vec<_> = jobs
            .filter(|&run| self.scheduler.selector().holding(run).is_err())
            .filter_map(|run| self.scheduler.why(run, self.now).ok())
            .collect();
        assert_eq!(reasons.is_empty(), self.scheduler.waiting() == 0);
        assert!(reasons.len() as u64 <= self.scheduler.waiting());
        let forecasts = self.jobs.last().and_then(|spec| self.scheduler.forecast(spec, self.now).ok());
        assert!(forecasts.iter().all(|answer| answer.start >= self.now));
    }

    pub fn take(&mut self, step: Step) {
        let runs = Vec::from_iter(self.holdings().into_keys());
        let after = |now: Time, seconds| now + Duration::from_secs(seconds);
        let event = match step {
            Step::Submit(spec) => {
                self.submit(spec);
                return;
            }
            Step::Wait(seconds) => return self.now = after(self.now, seconds),
            Step::OnRun(..) if runs.is_empty() => return,
            Step::OnRun(what, run, other) => {
                let run = runs[run % runs.len()];
                let from = runs[other % runs.len()];
                match what {
                    0 => Event::Finish(run, Outcome::Failed),
                    1 => Event::Requeue(run),
                    2 => Event::Suspend(run),
                    3 => Event::Yield(run),
                    4 => Event::Resume(run),
                    5 => Event::TakeOver { run, from },
                    6 => Event::GiveUpNode(run, name(other as u32 % 3)),
                    7 => Event::LowerMemory(run, other as u64 * 100),
                    _ => Event::Finish(run, Outcome::Completed),
                }
            }
            Step::OnJob(what, job) => {
                [Event::Begin, Event::Hold, Event::Release, |job: JobId| Event::Cancel(job.into())][what as usize](
                    JobId(job),
                )
            }
            Step::OnNode(what, node) => {
                [Event::Drain, Event::Lose, Event::Restore, Event::Restore][what as usize](name(node))
            }
            Step::Reserve(demand, from, length) => {
                let start = after(self.now, from);
                let end = after(self.now, from + length);
                Event::Reserve(Box::new(ReservationSpec {
                    name: "kept".into(),
                    start,
                    end,
                    components: [demand].into(),
                }))
            }
            Step::Unreserve => Event::Unreserve("kept".into()),
            Step::Reconfigure(policy, dropped) => {
                let mut cluster =
                    Cluster { policy, switches: Vec::new(), ..self.scheduler.selector().cluster().clone() };
                cluster.nodes.drain(..dropped.min(cluster.nodes.len() - 1));
                Event::Reconfigure(Box::new(cluster))
            }
            Step::Join(kind, lasts) => {
                let mut cluster = Cluster::default();
                cluster.add([name(3)], kind);
                cluster.nodes[0].ends = lasts.map(|seconds| after(self.now, seconds));
                Event::Join(Box::new(cluster))
            }
        };
        self.tell(event);
    }

    /// Reports that the new runs have started and the stopped ones are gone. Returns whether there were any.
    pub fn catch_up(&mut self) -> bool {
        let report = |(run, holding): (RunId, Holding)| match holding {
            Holding { stop: Some(_), .. } => Some(Event::Finish(run, Outcome::Failed)),
            Holding { is_ready: false, .. } => Some(Event::Ready(run)),
            _ => None,
        };
        let events: Vec<Event> = self.holdings().into_iter().filter_map(report).collect();
        for event in events.iter() {
            assert!(self.tell(event.clone()));
        }
        !events.is_empty()
    }
}

fn holdings(scheduler: &Scheduler) -> BTreeMap<RunId, Holding> {
    scheduler.selector().holdings().map(|(run, holding)| (run, holding.clone())).collect()
}

/// The job got what it asked for.
pub fn check_share(cluster: &Cluster, demand: &Demand, allocation: &Allocation, component: u32) {
    let shares: Vec<(NodeId, &Share)> = allocation.shares_of(component).collect();
    let nodes = shares.len() as u32;
    let has = |name: &String| shares.iter().any(|(node, _)| cluster.node(*node).name == *name);
    assert!(demand.nodes.is_none_or(|count| (count.min..=count.max).contains(&nodes)));
    assert!(demand.required.iter().all(has) && !demand.excluded.iter().any(has));
    assert!(shares.iter().map(|(_, share)| u64::from(share.slots)).sum::<u64>() >= demand.tasks_on(nodes));
    assert!(u64::from(nodes) <= demand.tasks_on(nodes));
    for &(node, share) in &shares {
        assert!(share.slots >= 1 && demand.features.iter().all(|it| it.allow(&cluster.kind_of(node).features, 0)));
        assert!(demand.overcommit || share.slots * demand.cpus_per_task.unwrap_or(1) <= share.cpus.len());
    }
    for wanted in demand.devices.iter().filter(|_| shares.iter().all(|(_, share)| share.sharing != SharingMode::Node)) {
        let held = |&(node, share): &(NodeId, &Share)| {
            share
                .devices
                .iter()
                .filter(|held| cluster.kind_of(node).devices[held.0].name == wanted.name)
                .map(|held| held.1)
                .sum::<u64>()
        };
        match wanted.per {
            Per::Node => assert!(shares.iter().all(|share| held(share) == wanted.count)),
            Per::Task => assert!(shares.iter().all(|share| held(share) == wanted.count * u64::from(share.1.slots))),
            Per::Job => assert_eq!(shares.iter().map(held).sum::<u64>(), wanted.count),
        }
    }
}
