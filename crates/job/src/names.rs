//! The names that a job's ranks publish and look up, and the copies of those that other launches share with it.

use muster_message::{Name, Persistence, Proc, QuestionId, WireAnswer};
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
    published: HashMap<String, Name>,
    bytes: usize,
    waiting: Vec<Lookup>,
    pub answers: Vec<(NameClient, WireAnswer)>,
    pub changes: Vec<NameChange>,
}

/// What the job's own ranks have done to the names, which other launches may have to hear.
#[derive(Debug)]
pub enum NameChange {
    Published(Vec<Name>),
    Removed(Name),
}

/// Whether the key is one by which the two sides of an Open MPI port find each other. It begins with the port's name,
/// `JOB.RANK:NUMBER`, which no other launch can know unless it has been told.
pub fn is_about_port(key: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let mut parts = key.splitn(3, ':');
    let process = parts.next().and_then(|process| process.split_once('.'));
    process.is_some_and(|(job, rank)| is_number(job) && is_number(rank))
        && parts.next().is_some_and(is_number)
        && parts.next().is_some()
}

fn weight(name: &Name) -> usize {
    2 * name.key.len() + name.value.len() + 100
}

impl NameTable {
    pub fn publish(&mut self, asker: NameClient, names: Vec<Name>) {
        let added: usize = names.iter().map(weight).sum();
        if names.iter().any(|name| self.published.contains_key(&name.key)) {
            return self.answers.push((asker, WireAnswer::Taken));
        } else if self.bytes + added > MAX_BYTES {
            return self.answers.push((asker, WireAnswer::Failed));
        }
        self.changes.push(NameChange::Published(names.clone()));
        self.answers.push((asker, WireAnswer::Done));
        self.add(names);
    }

    /// A key that is taken keeps its value.
    pub fn add(&mut self, names: Vec<Name>) {
        for name in names {
            if !self.published.contains_key(&name.key) {
                self.bytes += weight(&name);
                self.published.insert(name.key.clone(), name);
            }
        }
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
        for name in found.iter().filter(|name| name.persistence == Persistence::FirstRead) {
            self.remove(&name.key);
        }
        self.answers.push((asker, if found.is_empty() { WireAnswer::NotFound } else { WireAnswer::Found(found) }));
    }

    /// No keys stand for all that `owner` has published, or all of that with this persistence.
    pub fn unpublish(&mut self, asker: NameClient, owner: Proc, keys: Vec<String>, persistence: Option<Persistence>) {
        if keys.is_empty() {
            self.remove_own(|name| name.owner == owner && persistence.is_none_or(|only| name.persistence == only));
        }
        let all_known = keys.iter().all(|key| self.published.contains_key(key));
        for key in keys.iter() {
            self.remove(key);
        }
        self.answers.push((asker, if all_known { WireAnswer::Done } else { WireAnswer::NotFound }));
    }

    pub fn remove_own(&mut self, is_meant: impl Fn(&Name) -> bool) {
        for key in Vec::from_iter(self.own().filter(|name| is_meant(name)).map(|name| name.key.clone())) {
            self.remove(&key);
        }
    }

    fn remove(&mut self, key: &str) {
        if let Some(name) = self.published.remove(key) {
            self.bytes -= weight(&name);
            self.changes.push(NameChange::Removed(name));
        }
    }

    pub fn own(&self) -> impl Iterator<Item = &Name> {
        self.published.values().filter(|name| name.launch.is_none())
    }

    /// That launch has removed one of its own names, or one of this job's.
    pub fn remove_for(&mut self, launch: &str, key: &str) {
        match self.published.get(key).map(|name| name.launch.as_deref()) {
            Some(None) => self.remove(key),
            Some(Some(owner)) if owner == launch => self.drop_copies(|name| name.key == key),
            _ => {}
        }
    }

    pub fn drop_copies(&mut self, is_meant: impl Fn(&Name) -> bool) {
        for (_, name) in self.published.extract_if(|_, name| is_meant(name)) {
            self.bytes -= weight(&name);
        }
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
        let value = b"port".to_vec().into();
        Name { key: key.into(), owner: Proc::default(), launch: None, value, persistence: Persistence::FirstRead }
    }

    #[test]
    fn a_name_for_one_reader_goes_to_the_first_who_waits_and_the_second_times_out() {
        let mut names = NameTable::default();
        let deadline = Instant::now() + Duration::from_secs(1);
        names.look_up(asker(1), vec!["sea".into()], Some(deadline));
        names.look_up(asker(2), vec!["sea".into()], Some(deadline));
        names.publish(asker(3), vec![name("sea")]);
        assert_eq!(names.deadline(), Some(deadline));
        names.tick(deadline);
        let found = WireAnswer::Found(vec![name("sea")]);
        assert_eq!(names.answers, [(asker(3), WireAnswer::Done), (asker(1), found), (asker(2), WireAnswer::TimedOut)]);
        assert_eq!(names.bytes, 0);
    }

    #[test]
    fn a_name_is_taken_until_it_is_unpublished() {
        let mut names = NameTable::default();
        names.publish(asker(1), vec![name("sea")]);
        names.publish(asker(2), vec![name("sea")]);
        names.unpublish(asker(3), Proc::default(), Vec::new(), None);
        names.look_up(asker(4), vec!["sea".into()], None);
        let answers: Vec<_> = names.answers.into_iter().map(|(_, answer)| answer).collect();
        assert_eq!(answers, [WireAnswer::Done, WireAnswer::Taken, WireAnswer::Done, WireAnswer::NotFound]);
    }
}
