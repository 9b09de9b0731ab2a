//! Open MPI's hosts by position: `+n2` is the third of the wider choice, and `+e:2` two of it that nothing else names.

use super::files::hostfile::Mention;
use crate::SyntaxError;
use muster_model::counted;
use muster_model::hostlist::HostIndex;
use muster_model::placement::HostSlots;

pub fn is_relative(name: &str) -> bool {
    let number = name.strip_prefix("+n").or(name.strip_prefix("+N"));
    name.eq_ignore_ascii_case("+e") || number.is_some_and(|number| number.parse::<usize>().is_ok())
}

/// The hosts of a hostfile or an allocation, once each.
pub struct WiderChoice {
    hosts: Vec<HostSlots>,
    index: HostIndex,
    is_named: Vec<bool>,
}

impl WiderChoice {
    pub fn new(mentions: impl IntoIterator<Item = HostSlots>) -> Self {
        let mut index = HostIndex::default();
        let mut hosts: Vec<HostSlots> = Vec::new();
        for host in mentions {
            match hosts.get_mut(index.insert(&host.name)) {
                Some(known) => known.slots = Some(known.slots.unwrap_or(1).saturating_add(host.slots.unwrap_or(1))),
                None => hosts.push(host),
            }
        }
        Self { is_named: vec![false; hosts.len()], hosts, index }
    }

    /// Gives each host its name, and its slots unless the mention states some.
    pub fn resolve(&mut self, mentions: Vec<Mention>) -> Result<Vec<Mention>, SyntaxError> {
        let mut resolved = Vec::new();
        for mention in mentions {
            let name = &mention.host.name;
            let stated = mention.host.slots.filter(|_| !mention.is_bare);
            if !is_relative(name) {
                if let Some(at) = self.index.find(name) {
                    self.is_named[at] = true;
                }
                resolved.push(mention);
            } else if let Ok(at) = name[2..].parse::<usize>() {
                let mut found = self.take(at).ok_or_else(|| self.too_few(name))?;
                found.host.slots = stated.or(found.host.slots);
                resolved.push(found);
            } else {
                let unnamed = (0..self.hosts.len()).filter(|&at| !self.is_named[at]);
                let unnamed: Vec<usize> = unnamed.take(stated.map_or(usize::MAX, |count| count as usize)).collect();
                if unnamed.len() < stated.unwrap_or(1) as usize {
                    return Err(self.too_few(name));
                }
                resolved.extend(unnamed.into_iter().filter_map(|at| self.take(at)));
            }
        }
        Ok(resolved)
    }

    fn take(&mut self, at: usize) -> Option<Mention> {
        *self.is_named.get_mut(at)? = true;
        Some(Mention { host: self.hosts[at].clone(), ..Mention::default() })
    }

    fn too_few(&self, name: &str) -> SyntaxError {
        let error = SyntaxError::new(format!("there is no host for {name}"));
        match self.hosts.len() {
            0 => error.help("it counts in a hostfile or an allocation, and there is neither"),
            count => {
                error.help(format!("there are {} to choose from, counted from +n0", counted(count as u64, "host")))
            }
        }
    }
}
