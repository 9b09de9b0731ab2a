//! Stands in for the agents: carries out the scheduler's decisions, and jumps from one moment to the next.

use super::outcome::{Fate, HistoryEntry, Simulated, What};
use crate::Grant;
use muster_model::resources::JobDemand;
use muster_model::resources::workload::{Happening, Workload};
use muster_model::resources::{Allocation, Cluster, Decision, Event, JobId, Outcome, RunId, SharingMode, Time};
use muster_select::{Ask, Question, Refusal, Scheduler};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

/// A run that holds resources.
struct Live {
    /// When it becomes ready or, once it is, when it ends. `None` while it is suspended.
    due: Option<Time>,
    work_left: Duration,
    is_ready: bool,
    cpus: Cpus,
}

#[derive(Clone, Copy, Default)]
struct Cpus {
    own: u64,
    /// These stay on offer to other jobs.
    shared: u64,
}

impl Cpus {
    fn of(allocation: &Allocation) -> Self {
        let shared = allocation.grants.iter().filter(|grant| grant.share.sharing == SharingMode::Shared);
        let shared = shared.map(|grant| u64::from(grant.count) * u64::from(grant.share.cpus.len())).sum();
        Self { own: allocation.cpus() - shared, shared }
    }
}

struct Simulation<'a> {
    scheduler: Scheduler,
    workload: &'a Workload,
    now: Time,
    live: HashMap<RunId, Live>,
    timers: BTreeSet<(Time, RunId)>,
    requeued: HashSet<RunId>,
    /// For each job, how many of its elements have not ended.
    open: Vec<u64>,
    busy: Cpus,
    first_submission: Option<Time>,
    /// Busy CPUs, all CPUs and waiting jobs, summed over the time since then.
    sums: [f64; 3],
    keeps_history: bool,
    found: Simulated,
}

/// Runs the workload until nothing more happens. It fails only if the cluster's policy is not sound.
pub fn simulate(cluster: Cluster, workload: &Workload, keeps_history: bool) -> Result<Simulated, Refusal> {
    let mut engine = Simulation {
        scheduler: Scheduler::new(cluster)?,
        workload,
        now: Time::ZERO,
        live: HashMap::new(),
        timers: BTreeSet::new(),
        requeued: HashSet::new(),
        open: vec![0; workload.jobs.len()],
        busy: Cpus::default(),
        first_submission: None,
        sums: [0.0; 3],
        keeps_history,
        found: Simulated { jobs: vec![Fate::default(); workload.jobs.len()], ..Simulated::default() },
    };

    let jobs = workload.jobs.iter().zip(1..).map(|(job, id)| (job.at, job.line, Submission::Job(JobId(id))));
    let happenings =
        workload.happenings.iter().map(|happening| (happening.at, happening.line, Submission::Happening(happening)));
    let mut arrivals: Vec<_> = jobs.chain(happenings).collect();
    arrivals.sort_by_key(|&(at, line, _)| (at, line));
    let mut arrivals = arrivals.into_iter().peekable();
    loop {
        let (arrival, timer) = (arrivals.peek().map(|next| next.0), engine.timers.first().map(|next| next.0));
        let Some(next) = [arrival, timer, engine.scheduler.next_deadline(engine.now)].into_iter().flatten().min()
        else {
            return Ok(engine.conclude());
        };
        engine.advance_to(next);
        while let Some((_, _, arrival)) = arrivals.next_if(|arrival| arrival.0 == next) {
            match arrival {
                Submission::Job(id) => engine.submit(id),
                Submission::Happening(happening) => engine.happen(happening),
            }
        }
        engine.settle();
    }
}

enum Submission<'a> {
    Job(JobId),
    Happening(&'a Happening),
}

impl Simulation<'_> {
    fn advance_to(&mut self, next: Time) {
        if self.first_submission.is_some() {
            let all = self.busy.own + self.scheduler.selector().free_cpus();
            let levels = [all.min(self.busy.own + self.busy.shared), all, self.scheduler.waiting()];
            let seconds = (next - self.now).as_secs_f64();
            self.sums.iter_mut().zip(levels).for_each(|(sum, level)| *sum += level as f64 * seconds);
        }
        self.now = next;
        self.fire_timers();
    }

    fn fire_timers(&mut self) {
        while let Some(&(_, run)) = self.timers.first().filter(|(due, _)| *due <= self.now) {
            let outcome = if self.workload.job(run.job).fails { Outcome::Failed } else { Outcome::Completed };
            let event = if self.live[&run].is_ready { Event::Finish(run, outcome) } else { Event::Ready(run) };
            self.tell(&event).expect("a run with a timer holds resources");
        }
    }

    /// Lets the scheduler decide until this moment holds nothing new for it.
    fn settle(&mut self) {
        loop {
            let decisions = self.scheduler.decide(self.now);
            self.carry_out(decisions);
            self.fire_timers();
            if !self.scheduler.has_news() {
                return;
            }
        }
    }

    /// What a pool with the cluster's present nodes would queue, or why it would refuse.
    fn demand_of(&self, id: JobId) -> Result<Arc<JobDemand>, Box<str>> {
        fn text(problem: impl ToString) -> Box<str> {
            problem.to_string().into()
        }
        let job = self.workload.job(id);
        let spec = job.spec.clone()?;
        let Some(request) = &job.request else { return Ok(spec) };
        let selector = self.scheduler.selector();
        let components = crate::queued_demands(request, selector.cluster()).map_err(text)?.into();
        let spec = JobDemand { components, ..JobDemand::clone(&spec) };
        let answer = selector.select(&Ask::from(&spec), Question::Ever, self.now).map_err(text)?;
        Grant::as_described(selector.cluster(), &answer.allocation).place(request).map_err(text)?;
        let dependencies = &spec.queueing.dependencies;
        if !dependencies.conditions.is_empty() || !dependencies.corresponding.is_empty() {
            return Err("only dependencies on the fates of whole jobs are simulated".into());
        }
        Ok(Arc::new(spec))
    }

    fn submit(&mut self, id: JobId) {
        let waiting = self.scheduler.waiting();
        let index = id.index() - 1;
        let spec = self.demand_of(id);
        match spec.and_then(|spec| self.tell(&Event::Submit(id, spec)).map_err(|refusal| refusal.to_string().into())) {
            Ok(()) => {
                self.open[index] = self.scheduler.waiting() - waiting;
                self.first_submission.get_or_insert(self.now);
            }
            Err(reason) => {
                self.found.jobs[index].rejected = Some(reason);
                self.found.statistics.rejected += 1;
            }
        }
    }

    /// The lines above an event have had their effect when it comes, even those of the same moment.
    fn happen(&mut self, happening: &Happening) {
        if !matches!(happening.event, Some(Event::Begin(_))) {
            self.settle();
        }
        let Some(event) = &happening.event else {
            let selector = self.scheduler.selector();
            let totals = selector.cluster().node_ids().map(|node| selector.totals(node)).collect();
            return self.found.totals.push((self.now, totals));
        };
        if let Err(refusal) = self.tell(event) {
            self.found.refused_events.push((happening.line, refusal.to_string()));
        }
    }

    fn tell(&mut self, event: &Event) -> Result<(), Refusal> {
        let decisions = self.scheduler.tell(event, self.now)?;
        match *event {
            Event::Ready(run) if !self.live[&run].is_ready => {
                self.halt(run);
                self.live.entry(run).and_modify(|live| live.is_ready = true);
                self.proceed(run, self.workload.job(run.job).runtime);
                if !self.workload.job(run.job).startup.is_zero() {
                    self.record(run, || What::Ready);
                }
            }
            Event::Finish(run, outcome) => self.retire(run, Some(outcome)),
            Event::Requeue(run) => self.retire(run, None),
            Event::TakeOver { run, from } => {
                self.retire(from, Some(Outcome::TakenOver));
                self.resize(run);
            }
            Event::GiveUpNode(run, _) | Event::LowerMemory(run, _) => self.resize(run),
            _ => {}
        }
        self.carry_out(decisions);
        Ok(())
    }

    fn carry_out(&mut self, decisions: Vec<Decision>) {
        for decision in decisions {
            match decision {
                Decision::Start(run, allocation) => self.start(run, allocation),
                Decision::Suspend(run, _) => {
                    self.halt(run);
                    self.record(run, || What::Suspend);
                }
                Decision::Resume(run) => {
                    self.proceed(run, self.live[&run].work_left);
                    self.record(run, || What::Resume);
                }
                Decision::Stop { run, cause, requeue } => {
                    self.scheduler
                        .tell(&Event::Finish(run, cause), self.now)
                        .expect("a run that is stopped holds resources");
                    self.retire(run, (!requeue).then_some(cause));
                }
                Decision::Drop(run, cause) => {
                    let running = || self.live.keys().filter(|live| live.job == run.job).count() as u64;
                    let is_array =
                        self.workload.job(run.job).spec.as_ref().is_ok_and(|spec| spec.queueing.array.is_some());
                    let count =
                        if is_array && run.element.is_none() { self.open[run.job.index() - 1] - running() } else { 1 };
                    self.end(run, cause, count);
                }
                Decision::Reserve { .. } | Decision::Unreserve(_) => {}
            }
        }
    }

    fn start(&mut self, run: RunId, allocation: Allocation) {
        let job = self.workload.job(run.job);
        self.found.jobs[run.job.index() - 1].start.get_or_insert(self.now);
        if !self.requeued.remove(&run) {
            self.found.statistics.waits.push((self.now - job.at).as_secs_f64());
        }
        self.live.insert(run, Live { due: None, work_left: job.startup, is_ready: false, cpus: Cpus::of(&allocation) });
        self.proceed(run, job.startup);
        self.record(run, || What::Start(allocation));
    }

    fn proceed(&mut self, run: RunId, work_left: Duration) {
        let Some(live) = self.live.get_mut(&run) else { return };
        live.due = Some(self.now + work_left);
        self.timers.insert((self.now + work_left, run));
        self.busy = Cpus { own: self.busy.own + live.cpus.own, shared: self.busy.shared + live.cpus.shared };
    }

    /// Returns whether the run had its CPUs.
    fn halt(&mut self, run: RunId) -> bool {
        let Some((due, live)) = self.live.get_mut(&run).and_then(|live| Some((live.due.take()?, live))) else {
            return false;
        };
        live.work_left = due - self.now;
        self.timers.remove(&(due, run));
        self.busy = Cpus { own: self.busy.own - live.cpus.own, shared: self.busy.shared - live.cpus.shared };
        true
    }

    fn resize(&mut self, run: RunId) {
        let Ok(allocation) = self.scheduler.selector().holding(run).map(|holding| holding.allocation.clone()) else {
            return;
        };
        let was_running = self.halt(run);
        self.live.entry(run).and_modify(|live| live.cpus = Cpus::of(&allocation));
        if was_running {
            self.proceed(run, self.live[&run].work_left);
        }
        self.record(run, || What::Resize(allocation));
    }

    /// Without an outcome, the run waits again.
    fn retire(&mut self, run: RunId, outcome: Option<Outcome>) {
        self.halt(run);
        self.live.remove(&run);
        match outcome {
            Some(outcome) => {
                self.end(run, outcome, 1);
                let statistics = &mut self.found.statistics;
                statistics.makespan = self.now - self.first_submission.unwrap_or_default();
                [statistics.busy_cpus, statistics.all_cpus, statistics.waiting_jobs] = self.sums;
            }
            None => {
                self.requeued.insert(run);
                self.record(run, || What::Requeue);
            }
        }
    }

    fn end(&mut self, run: RunId, outcome: Outcome, elements: u64) {
        let (fate, open) = (&mut self.found.jobs[run.job.index() - 1], &mut self.open[run.job.index() - 1]);
        *open -= elements;
        fate.outcome = fate.outcome.filter(|&earlier| earlier != Outcome::Completed).or(Some(outcome));
        fate.end = (*open == 0).then_some(self.now);
        *self.found.statistics.ended.entry(outcome).or_default() += elements;
        self.record(run, || What::End(outcome));
    }

    fn record(&mut self, run: RunId, what: impl FnOnce() -> What) {
        if self.keeps_history {
            self.found.history.push(HistoryEntry { at: self.now, run, what: what() });
        }
    }

    fn conclude(mut self) -> Simulated {
        for ((fate, &open), id) in
            self.found.jobs.iter_mut().zip(&self.open).zip(1..).filter(|((_, open), _)| **open > 0)
        {
            let why = self.scheduler.why(JobId(id).into(), self.now);
            fate.stranded = Some(why.map_or("an element of it is suspended".into(), |why| why.wait.to_string().into()));
            self.found.statistics.unfinished += open;
        }
        self.found.statistics.waits.sort_unstable_by(f64::total_cmp);
        Simulated { cluster: self.scheduler.selector().cluster().clone(), ..self.found }
    }
}
