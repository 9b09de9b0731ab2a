//! Gathers the nodes' answers to an inspection. One runs at a time, so that every answer belongs to it.

use muster_message::{NodeView, RangeSet};
use muster_model::NodeId;
use std::collections::VecDeque;

/// In the order of the nodes. Those that have ended meanwhile are missing.
pub type Inspection = Vec<(NodeId, NodeView)>;

/// Who gets an inspection's answers: the owner under this ticket, or the job itself.
#[derive(Clone, Copy, Debug)]
pub enum InspectionPurpose {
    Asked(u64),
    TimeLimit,
}

/// Those that have been asked for, and the answers so far.
#[derive(Debug, Default)]
pub struct Inspections {
    /// Each with whether it wants stacks. The first is under way if `awaited` is set.
    queue: VecDeque<(InspectionPurpose, bool)>,
    awaited: Option<RangeSet>,
    views: Inspection,
    pub answered: Vec<(u64, Inspection)>,
}

impl Inspections {
    pub fn ask(&mut self, purpose: InspectionPurpose, stacks: bool) {
        self.queue.push_back((purpose, stacks));
    }

    /// Says whether the inspection that must now go to the open nodes wants stacks.
    pub fn begin_next(&mut self, open: &RangeSet) -> Option<bool> {
        let &(_, stacks) = self.queue.front().filter(|_| self.awaited.is_none())?;
        self.awaited = Some(open.clone());
        Some(stacks)
    }

    pub fn hear(&mut self, node: NodeId, view: NodeView) {
        self.awaited = self.awaited.as_ref().map(|awaited| awaited.difference(&RangeSet::one(node.0)));
        self.views.push((node, view));
    }

    /// Ends the current inspection if no open node owes an answer, and gives it if it was the time limit's.
    pub fn conclude(&mut self, open: &RangeSet) -> Option<Inspection> {
        self.awaited.take_if(|awaited| awaited.intersection(open).is_empty())?;
        let mut views = std::mem::take(&mut self.views);
        views.sort_by_key(|&(node, _)| node);
        match self.queue.pop_front()?.0 {
            InspectionPurpose::Asked(ticket) => self.answered.push((ticket, views)),
            InspectionPurpose::TimeLimit => return Some(views),
        }
        None
    }
}
