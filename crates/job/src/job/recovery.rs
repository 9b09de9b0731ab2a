//! Going on after a failure: the other ranks are told, and no fence waits for the dead.

use super::Job;
use crate::{LostHost, StopCause};
use muster_message::{Departure, Ending, Exit, Order, Phase, Proc, Procs, StartRefusal, WireOrder, WorldId};
use muster_model::{NodeId, Recovery, status};

impl Job {
    /// `None` if a failure ends the job now. Ranks that die of a batch system's signal are no accident.
    pub(super) fn recovery(&self) -> Option<Recovery> {
        self.setup.recovery.filter(|_| !self.is_stopping && !self.is_terminated)
    }

    pub(super) fn survive(&mut self, ending: Ending, host: String) {
        let counts = match ending.exit {
            Exit::Code(code) => code != 0,
            Exit::Signal(_) => self.recovery() == Some(Recovery::Hydra),
        };
        self.note_survival(StopCause::Rank { ending, host }, counts);
        // No library can start without one of its ranks, so the job ends as soon as one waits for this one.
        if ending.phase != Phase::Unconnected {
            self.go_on_without(Procs::from_iter([ending.proc]), Departure::Failed(ending.exit));
        }
    }

    pub(super) fn lose_node(&mut self, node: NodeId, lost: LostHost) {
        let cause = StopCause::Lost(lost);
        let Some(recovery) = self.recovery().filter(|_| self.has_started()) else { return self.fail_for_loss(cause) };
        for id in (1..self.worlds.len() as u32).map(WorldId) {
            let state = &self.worlds[id.index()];
            if state.asker.is_some() && state.nodes.contains(node.0) {
                self.refused(id, StartRefusal { status: status::INTERNAL, message: cause.to_string() });
            }
        }
        let procs: Procs = self.running_on(node).map(|(proc, _)| proc).collect();
        self.running_in_all -= u64::from(std::mem::take(&mut self.running[node.index()]));
        self.ended.insert_all(&procs);
        self.places[node.index()].max_slots = Some(0);
        self.note_survival(cause, recovery == Recovery::Hydra && !procs.is_empty());
        self.go_on_without(procs, Departure::Lost);
        self.check_fences();
        self.finish_if_idle();
    }

    /// `counts` says that the job ends with the failure's status all the same.
    fn note_survival(&mut self, cause: StopCause, counts: bool) {
        if self.running_in_all > 0 {
            self.warn(format!("{cause}; the others go on"));
        } else if !counts && self.has_rank_succeeded() {
            self.warn(cause.to_string());
        }
        if counts { self.verdict.causes.push(cause) } else { self.verdict.survived.push(cause) }
    }

    fn go_on_without(&mut self, procs: Procs, departure: Departure) {
        self.gone.insert_all(&procs);
        self.broadcast(Order::Wire(WireOrder::Gone(procs, departure)));
        self.release_for_survivors();
    }

    /// The rank has ended because another has asked for that.
    pub(super) fn excuse(&mut self, proc: Proc) {
        if self.recovery().is_some() {
            self.go_on_without(Procs::from_iter([proc]), Departure::Finished);
        }
    }

    /// Lets the fences do without these ranks, if all of them have finalized. A job that does not go on after failures
    /// does so only for ranks that have ended well, and not for a fence that `needs_all`.
    pub(super) fn go_on_without_finished(&mut self, procs: &Procs, needs_all: bool) -> bool {
        let recovers = self.recovery().is_some();
        let is_finished = |it: &&Ending| it.phase == Phase::Finalized && (recovers || it.exit == Exit::Code(0));
        let finished: Procs = self.verdict.endings.iter().filter(is_finished).map(|ending| ending.proc).collect();
        let finished = finished.difference(&self.gone);
        let is_possible = (recovers || !needs_all) && procs.difference(&finished).is_empty();
        if is_possible {
            self.go_on_without(finished, Departure::Finished);
        }
        is_possible
    }

    pub(super) fn release_for_survivors(&mut self) {
        if self.gone.is_empty() {
            return;
        }
        let node_of = |proc: Proc| {
            let world = &self.worlds[proc.world.index()].world;
            world.guest.is_none().then(|| world.map.node_of(proc.rank))
        };
        for release in self.fences.release_without(&self.gone, node_of) {
            self.release(release);
        }
    }

    fn has_rank_succeeded(&self) -> bool {
        self.verdict.endings.iter().any(|ending| ending.exit == Exit::Code(0))
    }

    /// A job in which no rank has come to a good end has failed, whatever its launcher forgives.
    pub(super) fn judge_survival(&mut self) {
        if self.verdict.causes.is_empty() && !self.has_rank_succeeded() {
            self.verdict.causes.append(&mut self.verdict.survived);
        }
    }
}
