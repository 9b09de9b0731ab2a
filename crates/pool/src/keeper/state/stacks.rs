//! `muster stacks --job`: the stacks of a job, and of the launches inside it.

use super::KeeperCore;
use crate::keeper::protocol::ToFront;
use muster_io::ClientId;
use muster_message::JobKey;
use muster_model::resources::RunId;
use muster_model::status;
use std::collections::BTreeMap;

/// The lines of each run that has been asked, once it has answered. The job's own key is the lowest.
#[derive(Debug)]
pub struct StackRequest(BTreeMap<JobKey, Option<Vec<String>>>);

impl KeeperCore {
    pub(super) fn ask_for_stacks(&mut self, asker: ClientId, id: RunId) {
        let Some(&key) = self.keys.get(&id) else {
            return self.tell_front(asker, ToFront::Halt(status::REFUSED, format!("job {id} is not running")));
        };
        let steps = self.runs[&key].steps.iter().copied().filter(|step| self.runs[step].has_ranks());
        let asked: Vec<_> = steps.chain([key]).collect();
        for &key in &asked {
            self.change(key, |run| run.ask_for_stacks(asker));
        }
        self.stack_requests.insert(asker, StackRequest(asked.into_iter().map(|key| (key, None)).collect()));
    }

    pub(super) fn take_stacks(&mut self, asker: ClientId, key: JobKey, lines: Vec<String>) {
        let Some(StackRequest(parts)) = self.stack_requests.get_mut(&asker) else { return };
        parts.insert(key, Some(lines));
        if parts.values().any(Option::is_none) {
            return;
        }
        let mut parts = std::mem::take(parts).into_values().flatten();
        let mut lines = parts.next().unwrap_or_default();
        for mut step in parts {
            step[0].insert_str(0, "in a launch inside the job: ");
            lines.push(String::new());
            lines.append(&mut step);
        }
        self.stack_requests.remove(&asker);
        self.tell_front(asker, ToFront::Stacks(lines));
    }
}
