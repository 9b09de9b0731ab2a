//! The names that a job's ranks publish and look up.

use muster_message::{Name, Proc, QuestionId, WireAnswer};
use muster_model::NodeId;
use std::collections::HashMap;
use std::time::Instant;

/// The most that a job may have published at one time.
const MAX_BYTES: usize = 256 << 20;

/// Where an answer goes.
pub type NameClient = (NodeId, QuestionId);

#[derive(Debug)]
struct Lookup {
    asker: NameClient,
    keys: Vec<String>,
    deadline: Instant,
}

/// The names that a job's ranks have published, and the lookups that wait for one.
#[derive(Debug, Default)]
pub struct NameTable {
    /// Each with whether its first reader removes it.
    published: HashMap<String, (Name, bool)>,
    bytes: usize,
    waiting: Vec<Lookup>,
    pub answers: Vec<(NameClient, WireAnswer)>,
}

fn weight(name: &Name) -> usize {
    2 * name.key.len() + name.value.len() + 100
}

impl NameTable {
    pub fn publish(&mut self, asker: NameClient, names: Vec<Name>, once: bool) {
        let added: usize = names.iter().map(weight).sum();
        if names.iter().any(|name| self.published.contains_key(&name.key)) {
            return self.answers.push((asker, WireAnswer::Taken));
        } else if self.bytes + added > MAX_BYTES {
            return self.answers.push((asker, WireAnswer::Failed));
        }
        self.bytes += added;
        self.published.extend(names.into_iter().map(|name| (name.key.clone(), (name, once))));
        self.answers.push((asker, WireAnswer::Done));
        for lookup in std::mem::take(&mut self.waiting) {
            self.look_up(lookup.asker, lookup.keys, Some(lookup.deadline));
        }
    }

    /// With a deadline, waits until all the keys are there.
    pub fn look_up(&mut self, asker: NameClient, keys: Vec<String>, deadline: Option<Instant>) {
        if let Some(deadline) = deadline
            && !keys.iter().all(|key| self.published.contains_key(key))
        {
            return self.waiting.push(Lookup { asker, keys, deadline });
        }
        let found: Vec<_> = keys.iter().filter_map(|key| self.published.get(key)).cloned().collect();
        for (name, _) in found.iter().filter(|(_, once)| *once) {
            self.remove(&name.key);
        }
        let found: Vec<_> = found.into_iter().map(|(name, _)| name).collect();
        self.answers.push((asker, if found.is_empty() { WireAnswer::NotFound } else { WireAnswer::Found(found) }));
    }

    /// No keys stand for all that `owner` has published.
    pub fn unpublish(&mut self, asker: NameClient, owner: Proc, mut keys: Vec<String>) {
        if keys.is_empty() {
            keys.extend(self.published.values().filter(|(name, _)| name.owner == owner).map(|own| own.0.key.clone()));
        }
        let all_known = keys.iter().all(|key| self.published.contains_key(key));
        for key in keys.iter() {
            self.remove(key);
        }
        self.answers.push((asker, if all_known { WireAnswer::Done } else { WireAnswer::NotFound }));
    }

    fn remove(&mut self, key: &str) {
        self.bytes -= self.published.remove(key).map_or(0, |(name, _)| weight(&name));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.iter().map(|lookup| lookup.deadline).min()
    }

    pub fn tick(&mut self, now: Instant) {
        let late = self.waiting.extract_if(.., |lookup| lookup.deadline <= now);
        self.answers.extend(late.map(|lookup| (lookup.asker, WireAnswer::TimedOut)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    fn asker(id: u32) -> NameClient {
        (NodeId(0), QuestionId(id))
    }

    fn name(key: &str) -> Name {
        Name { key: key.into(), owner: Proc::default(), value: b"port".to_vec().into() }
    }

    #[test]
    fn a_name_for_one_reader_goes_to_the_first_who_waits_and_the_second_times_out() {
        let mut names = NameTable::default();
        let deadline = Instant::now() + Duration::from_secs(1);
        names.look_up(asker(1), vec!["sea".into()], Some(deadline));
        names.look_up(asker(2), vec!["sea".into()], Some(deadline));
        names.publish(asker(3), vec![name("sea")], true);
        assert_eq!(names.deadline(), Some(deadline));
        names.tick(deadline);
        let found = WireAnswer::Found(vec![name("sea")]);
        assert_eq!(names.answers, [(asker(3), WireAnswer::Done), (asker(1), found), (asker(2), WireAnswer::TimedOut)]);
        assert_eq!(names.bytes, 0);
    }

    #[test]
    fn a_name_is_taken_until_it_is_unpublished() {
        let mut names = NameTable::default();
        names.publish(asker(1), vec![name("sea")], false);
        names.publish(asker(2), vec![name("sea")], false);
        names.unpublish(asker(3), Proc::default(), Vec::new());
        names.look_up(asker(4), vec!["sea".into()], None);
        let answers: Vec<_> = names.answers.into_iter().map(|(_, answer)| answer).collect();
        assert_eq!(answers, [WireAnswer::Done, WireAnswer::Taken, WireAnswer::Done, WireAnswer::NotFound]);
    }
}
