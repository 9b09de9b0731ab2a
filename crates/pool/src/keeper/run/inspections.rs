//! A run's driver and the pool's clients both inspect its nodes. They take turns, since an answer names no asker.

use muster_io::ClientId;
use muster_job::Inspection;
use muster_message::{NodeView, RangeSet};
use muster_model::NodeId;
use std::collections::VecDeque;

/// Who wants an inspection.
#[derive(Debug)]
pub enum Inspector {
    /// It collects the answers itself.
    Driver { to: RangeSet, stacks: bool },
    /// It wants the stacks of all nodes.
    Client(ClientId),
}

/// What must be done next.
#[derive(Debug)]
pub enum InspectionTurn {
    Begin { to: RangeSet, stacks: bool },
    Answer { asker: ClientId, views: Inspection },
}

/// The inspections of one run.
#[derive(Debug, Default)]
pub struct InspectionQueue {
    /// The first is under way if `awaited` is set.
    queue: VecDeque<Inspector>,
    awaited: Option<RangeSet>,
    views: Inspection,
}

impl InspectionQueue {
    pub fn ask(&mut self, inspector: Inspector) {
        self.queue.push_back(inspector);
    }

    /// Says whether the answer is the driver's.
    pub fn hear(&mut self, node: NodeId, view: &NodeView) -> bool {
        self.awaited = self.awaited.as_ref().map(|awaited| awaited.difference(&RangeSet::one(node.0)));
        let is_for_client = matches!(self.queue.front(), Some(Inspector::Client(_)));
        if is_for_client {
            self.views.push((node, view.clone()));
        }
        !is_for_client
    }

    pub fn advance(&mut self, open: &RangeSet) -> Option<InspectionTurn> {
        if self.awaited.is_some() {
            self.awaited.take_if(|awaited| awaited.intersection(open).is_empty())?;
            if let Some(Inspector::Client(asker)) = self.queue.pop_front() {
                self.views.sort_by_key(|&(node, _)| node);
                return Some(InspectionTurn::Answer { asker, views: std::mem::take(&mut self.views) });
            }
        }
        let (to, stacks) = match self.queue.front()? {
            Inspector::Driver { to, stacks } => (to.intersection(open), *stacks),
            Inspector::Client(_) => (open.clone(), true),
        };
        self.awaited = Some(to.clone());
        Some(InspectionTurn::Begin { to, stacks })
    }
}
