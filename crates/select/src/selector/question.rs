//! The selection call: can a job start now, could it ever, and when and where will it.

use super::{Claim, Selector};
use crate::fit::{explain, fit, keep_headroom, makes_offer};
use crate::ledger::{HeldPart, Spare, View};
use crate::need::JobShape;
use crate::{Refusal, Shortage};
use muster_model::resources::{Allocation, Demand, JobDemand, Memory, NEVER, ReservationSpec, RunId, Time};
use std::{borrow::Cow, time::Duration};

/// What a caller wants to know about an [`Ask`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Now,
    /// In the empty cluster, with every node in service.
    Ever,
    /// If the running jobs take until their time limits and nothing else starts.
    When,
}

/// A job that the selector is asked about. Asking changes nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ask<'a> {
    pub components: &'a [Demand],
    pub time_limit: Option<Duration>,
    pub priority: i32,
    /// Run inside this reservation. All others are kept clear of.
    pub reservation: Option<&'a str>,
    /// Name jobs with a lower priority to preempt, if the policy allows it and the job does not fit otherwise.
    pub may_preempt: bool,
}

impl<'a> From<&'a JobDemand> for Ask<'a> {
    fn from(spec: &'a JobDemand) -> Self {
        Self {
            components: &spec.components,
            time_limit: spec.time_limit,
            priority: spec.queueing.priority,
            reservation: spec.queueing.reservation.as_deref(),
            may_preempt: true,
        }
    }
}

/// When and where a job can start, and which runs would have to make way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// [`NEVER`] if the job must wait for one that has no time limit.
    pub start: Time,
    pub allocation: Allocation,
    /// These must be preempted first. None of them could be spared.
    pub victims: Vec<RunId>,
}

/// What a selection keeps clear of besides the reservations.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Keep<'a> {
    /// If the job's time overlaps the claim's.
    Claim(&'a Claim),
    /// Whatever this waiting job could use.
    HeadroomFor(&'a JobShape),
}

/// An [`Ask`] whose components have been resolved.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ResolvedAsk<'a> {
    pub shape: &'a JobShape,
    pub time_limit: Option<Duration>,
    pub priority: i32,
    pub reservation: Option<&'a str>,
    pub keep: &'a [Keep<'a>],
}

impl ResolvedAsk<'_> {
    pub fn end(&self, start: Time) -> Time {
        self.time_limit.map_or(NEVER, |limit| start.saturating_add(limit))
    }

    /// How long its nodes must stay. A job without a limit takes any node that is still there.
    pub fn until(&self, start: Time) -> Time {
        start.saturating_add(self.time_limit.unwrap_or(Duration::from_nanos(1)))
    }
}

impl Selector {
    /// The demand's own memory, or else the default of its partition.
    pub fn memory_of(&self, demand: &Demand) -> Option<Memory> {
        demand.memory.or_else(|| crate::partition::apply(&self.site, demand).ok()?.0.memory)
    }

    pub fn select(&self, ask: &Ask, question: Question, now: Time) -> Result<Answer, Refusal> {
        let shape = self.shape(ask.components)?;
        let Ask { time_limit, priority, reservation, .. } = *ask;
        let query = ResolvedAsk { shape: &shape, time_limit, priority, reservation, keep: &[] };
        let at_once = |allocation, victims| Answer { start: now, allocation, victims };
        if question == Question::Ever {
            return self.fit_ever(&query, now).map(|allocation| at_once(allocation, Vec::new()));
        }
        if let Some(allocation) = self.fit_now(&query, now) {
            return Ok(at_once(allocation, Vec::new()));
        }
        self.fit_ever(&query, now)?;
        if let Some((allocation, victims)) = self.preemption_for(&query, now).filter(|_| ask.may_preempt) {
            return Ok(at_once(allocation, victims));
        }
        let later = match question {
            Question::When => self.earliest(&query, now, NEVER).or_else(|| self.fit_some_day(&query, now)),
            _ => None,
        };
        let Claim { start, allocation, .. } = later.ok_or_else(|| Refusal::NotNow(self.shortage(&query, now)))?;
        Ok(Answer { start, allocation, victims: Vec::new() })
    }

    /// Finds resources that are free for the whole of a reservation's time, going by the jobs' time limits.
    pub fn select_reservation(&self, spec: &ReservationSpec, now: Time) -> Result<Claim, Refusal> {
        let start = spec.start.max(now);
        let end = spec.end;
        if end <= start {
            return Err(Refusal::invalid(format!("the reservation '{}' would be over before it begins", spec.name)));
        }
        let without_default_memory =
            |demand: &Demand| Demand { memory: demand.memory.or(Some(Memory::NONE)), ..demand.clone() };
        let shape = self.shape(&spec.components.iter().map(without_default_memory).collect::<Vec<_>>())?;
        let time_limit = (end != NEVER).then(|| end - start);
        let query = ResolvedAsk { shape: &shape, time_limit, priority: i32::MIN, reservation: None, keep: &[] };
        self.fit_ever(&query, now)?;
        let mut view = self.view_after_stops();
        let over_by_then = self.running().take_while(|(_, holding)| holding.ends() <= start);
        for (_, holding) in over_by_then {
            view.release(&holding.allocation, HeldPart::All);
        }
        let view = self.fenced(&view, &query, start);
        let until = query.until(start);
        let allocation = fit(&view, &shape, until).ok_or_else(|| Refusal::NotNow(explain(&view, &shape, until)))?;
        Ok(Claim { start, end, allocation })
    }

    pub(crate) fn shape(&self, components: &[Demand]) -> Result<JobShape, Refusal> {
        JobShape::new(&self.site, components)
    }

    pub(crate) fn spare(&self) -> Spare {
        self.ledger.spare()
    }

    pub(crate) fn view(&self) -> View<'_> {
        View::new(&self.site, &self.ledger)
    }

    /// Runs that are being stopped are as good as gone.
    pub(super) fn view_after_stops(&self) -> View<'_> {
        let mut view = self.view();
        for (_, holding) in self.listed(&self.lists.stopping) {
            view.release(&holding.allocation, holding.part());
        }
        view
    }

    /// The view without what a job that starts at `start` must keep clear of.
    pub(crate) fn fenced<'v, 'a>(&self, view: &'v View<'a>, query: &ResolvedAsk, start: Time) -> Cow<'v, View<'a>> {
        self.clear_of_suspended(self.clear_of_claims(view, query, start), query.priority, start)
    }

    /// A suspended run gets its CPUs back before any job that does not outrank it.
    pub(crate) fn clear_of_suspended<'v, 'a>(
        &self,
        mut view: Cow<'v, View<'a>>,
        priority: i32,
        now: Time,
    ) -> Cow<'v, View<'a>> {
        for (_, holding) in self.suspended().filter(|(_, it)| it.wants_cpus(now) && it.priority >= priority) {
            if holding.allocation.shares().any(|(node, _)| view.is_open(node)) {
                view.to_mut().block(&holding.allocation, HeldPart::Cpus);
            }
        }
        view
    }

    /// As [`Self::fenced`], but without regard for suspended runs.
    pub(crate) fn clear_of_claims<'v, 'a>(
        &self,
        view: &'v View<'a>,
        query: &ResolvedAsk,
        start: Time,
    ) -> Cow<'v, View<'a>> {
        let mut view = Cow::Borrowed(view);
        let mut end = query.end(start);
        if let Some(name) = query.reservation {
            let own = self.reservations.get(name).filter(|own| own.start <= start && query.until(start) <= own.end);
            view.to_mut().confine(own.map_or(&Allocation::default(), |own| &own.allocation));
            end = own.map_or(end, |own| end.min(own.end));
        }
        for (name, claim) in &self.reservations {
            if query.reservation != Some(name) && claim.overlaps(start, end) {
                view.to_mut().block(&claim.allocation, HeldPart::All);
            }
        }
        for keep in query.keep {
            if !matches!(keep, Keep::Claim(claim) if !claim.overlaps(start, end)) {
                self.block(view.to_mut(), keep);
            }
        }
        view
    }

    /// Blocks what is to be kept, whatever the time.
    pub(crate) fn block(&self, view: &mut View, keep: &Keep) {
        match keep {
            Keep::Claim(claim) => view.block(&claim.allocation, HeldPart::All),
            Keep::HeadroomFor(shape) => keep_headroom(view, &View::new(&self.site, &self.empty), shape),
        }
    }

    pub(crate) fn fit_now(&self, query: &ResolvedAsk, now: Time) -> Option<Allocation> {
        if !self.spare().covers(query.shape.floor) {
            return None;
        }
        fit(&self.fenced(&self.view(), query, now), query.shape, query.until(now))
    }

    /// Whether the job could begin on exactly these resources.
    pub(crate) fn admits_now(&self, query: &ResolvedAsk, allocation: &Allocation, now: Time) -> bool {
        let stays = |(node, _)| self.cluster().node(node).ends.is_none_or(|ends| ends >= query.until(now));
        self.fenced(&self.view(), query, now).admits(allocation) && allocation.shares().all(stays)
    }

    pub(crate) fn shortage(&self, query: &ResolvedAsk, now: Time) -> Shortage {
        explain(&self.fenced(&self.view(), query, now), query.shape, query.until(now))
    }

    pub(crate) fn fit_ever(&self, query: &ResolvedAsk, now: Time) -> Result<Allocation, Refusal> {
        let mut view = View::new(&self.site, &self.empty);
        if let Some(name) = query.reservation {
            let own = self.reservations.get(name).filter(|own| own.end > now);
            let own = own.ok_or_else(|| Refusal::invalid(format!("there is no reservation '{name}'")))?;
            if query.until(own.start.max(now)) > own.end {
                return Err(Refusal::Never(Shortage::Arrangement(
                    "its time limit runs past the end of its reservation",
                )));
            }
            view.confine(&own.allocation);
        }
        fit(&view, query.shape, Time::ZERO).ok_or_else(|| Refusal::Never(explain(&view, query.shape, Time::ZERO)))
    }

    /// The first start before `before` that follows from the time limits and the reservations.
    pub(crate) fn earliest(&self, query: &ResolvedAsk, now: Time, before: Time) -> Option<Claim> {
        let claims =
            query.keep.iter().filter_map(|keep| if let Keep::Claim(claim) = keep { Some(*claim) } else { None });
        let own_start = query.reservation.and_then(|name| self.reservations.get(name)).map(|own| own.start);
        let mut openings: Vec<Time> = claims.chain(self.reservations.values()).map(|claim| claim.end).collect();
        openings.extend(own_start);
        openings.retain(|&opening| opening > now);
        openings.sort_unstable_by(|a, b| b.cmp(a));

        let mut view = self.view_after_stops();
        let mut ending = self.lists.running.iter().peekable();
        let mut at = now;
        let mut is_worth_a_try = true;
        let mut has_failed = false;
        while at < before {
            while let Some((_, run)) = ending.next_if(|(ends, _)| *ends <= at) {
                let freed = &self.holdings[run].allocation;
                view.release(freed, HeldPart::All);
                is_worth_a_try |= !has_failed || freed.shares().any(|(node, _)| makes_offer(&view, query.shape, node));
            }
            while openings.pop_if(|opening| *opening <= at).is_some() {
                is_worth_a_try = true;
            }
            if std::mem::take(&mut is_worth_a_try) && view.spare().covers(query.shape.floor) {
                if let Some(allocation) = fit(&self.fenced(&view, query, at), query.shape, query.until(at)) {
                    return Some(Claim { start: at, end: query.end(at), allocation });
                }
                has_failed = true;
            }
            at = ending.peek().map(|(ends, _)| *ends).into_iter().chain(openings.last().copied()).min()?;
        }
        None
    }

    /// Whether a job that the empty cluster holds is sure to start once all others have ended.
    pub(crate) fn has_no_lasting_obstacle(&self) -> bool {
        !self.site.is_impaired && self.reservations.is_empty()
    }

    /// Where the job would go once all others have ended, on the nodes that are in service.
    pub(crate) fn fit_some_day(&self, query: &ResolvedAsk, now: Time) -> Option<Claim> {
        self.fit_in_service(query, |_| false, now)
    }

    /// As [`Self::fit_some_day`], with those of the drained nodes of which `returns` says so.
    pub(crate) fn fit_in_service(
        &self,
        query: &ResolvedAsk,
        returns: impl Fn(&str) -> bool,
        now: Time,
    ) -> Option<Claim> {
        let mut view = View::new(&self.site, &self.empty);
        for (id, node) in self.cluster().node_ids().zip(&self.cluster().nodes) {
            if node.drained && !returns(&node.name) {
                view.bar(id);
            }
        }
        for (name, claim) in &self.reservations {
            match query.reservation {
                Some(own) if own == name => view.confine(&claim.allocation),
                None if claim.end == NEVER && claim.overlaps(now, query.end(now)) => {
                    view.block(&claim.allocation, HeldPart::All)
                }
                _ => {}
            }
        }
        fit(&view, query.shape, query.until(now)).map(|allocation| Claim { start: NEVER, end: NEVER, allocation })
    }
}
