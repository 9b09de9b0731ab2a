//! The steps of one job: those that run, and those that wait in the order of their asking.
//!
//! A step starts as soon as it fits, even ahead of an earlier one that does not, as under Slurm. It may be what the
//! running ones wait for.

use super::{StepDemand, StepHolding, StepShare, choose};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::rc::Rc;

/// How many of the latest waiting steps a new one is compared with, to find its like.
const COMPARED: usize = 8;

/// What a launch is told when it has asked to be a step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepAnswer {
    /// A step inside another has that one's number.
    Start { number: u32, share: StepShare },
    /// With what it lacks. `Start` follows once it has that.
    Wait(String),
}

#[derive(Clone, Debug)]
struct Running {
    number: u32,
    holding: StepHolding,
}

/// The steps of one job. `K` tells their launch commands apart.
#[derive(Clone, Debug)]
pub struct Steps<K> {
    running: BTreeMap<K, Running>,
    /// Equal demands are shared, so that one refusal does for all.
    waiting: Vec<(K, Rc<StepDemand>)>,
    next_number: u32,
}

impl<K> Default for Steps<K> {
    fn default() -> Self {
        Self { running: BTreeMap::new(), waiting: Vec::new(), next_number: 0 }
    }
}

impl<K: Copy + Ord> Steps<K> {
    pub fn ask(&mut self, key: K, step: StepDemand) -> StepAnswer {
        self.start(key, &step).unwrap_or_else(|shortage| {
            let like = self.waiting.iter().rev().take(COMPARED).find(|(_, other)| **other == step);
            let step = like.map_or_else(|| Rc::new(step), |(_, other)| other.clone());
            self.waiting.push((key, step));
            StepAnswer::Wait(shortage)
        })
    }

    fn start(&mut self, key: K, step: &StepDemand) -> Result<StepAnswer, String> {
        let share = choose(step, self.running.values().map(|running| &running.holding))?;
        let number = step.parent.unwrap_or(self.next_number);
        self.next_number = self.next_number.max(number.saturating_add(1));
        self.running.insert(key, Running { number, holding: StepHolding::new(step, &share) });
        Ok(StepAnswer::Start { number, share })
    }

    /// The step has ended, or waits no longer. Gives those that start now.
    pub fn end(&mut self, key: K) -> Vec<(K, StepAnswer)> {
        let mut started = Vec::new();
        if !self.running.remove(&key).is_some_and(|ended| ended.holding.is_firm) {
            self.waiting.retain(|(waiter, _)| *waiter != key);
            return started;
        }
        let mut refused = Vec::<Rc<StepDemand>>::new();
        for (waiter, step) in std::mem::take(&mut self.waiting) {
            if !refused.iter().any(|other| Rc::ptr_eq(other, &step)) {
                if let Ok(answer) = self.start(waiter, &step) {
                    started.push((waiter, answer));
                    continue;
                }
                refused.push(step.clone());
            }
            self.waiting.push((waiter, step));
        }
        started
    }

    /// Sends the waiting steps away, as when the job's share has changed and they must ask anew.
    pub fn take_waiting(&mut self) -> Vec<K> {
        self.waiting.drain(..).map(|(waiter, _)| waiter).collect()
    }

    /// What the step of this launch command holds, if it runs.
    pub fn holding(&self, key: K) -> Option<&StepHolding> {
        self.running.get(&key).map(|running| &running.holding)
    }

    /// What the step of this number holds, if it runs.
    pub fn numbered(&self, number: u32) -> Option<&StepHolding> {
        let is_it = |running: &&Running| running.number == number && running.holding.parent.is_none();
        self.running.values().find(is_it).map(|running| &running.holding)
    }
}
