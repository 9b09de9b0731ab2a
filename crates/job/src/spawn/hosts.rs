//! Chooses the hosts of spawned ranks.

use super::keys::{NamedHosts, SpawnOptions};
use crate::LaunchHost;
use muster_message::SpawnApp;
use muster_model::hostlist::{self, HostIndex};
use muster_model::{AppId, MAX_RANKS, NodeId, RankMap, counted, printable};

/// A host that a program may use, as one mention gives it.
#[derive(Clone, Copy, Debug)]
struct SpawnHost {
    node: usize,
    /// The count that was written for it.
    count: Option<u32>,
    max_slots: Option<u32>,
}

/// `running` holds the ranks on each of the `places`, and `options` those of each of the `apps`.
pub fn place(
    apps: &[SpawnApp],
    options: &[SpawnOptions],
    places: &[LaunchHost],
    running: &[u32],
    parent: NodeId,
) -> Result<RankMap, String> {
    let total: u64 = apps.iter().map(|app| u64::from(app.count)).sum();
    if total == 0 || total > MAX_RANKS.into() {
        return Err(format!("it asks for {}, and a world has 1 to {MAX_RANKS}", counted(total, "rank")));
    }
    let mut running = running.to_vec();
    let mut map = RankMap::default();
    for ((app, options), id) in apps.iter().zip(options).zip(0..) {
        let candidates = candidates(options, places, parent)?;
        let mut mapper = SpawnMapper::new(options, &candidates, places, &mut running);
        let is_dealt = app.deals_hosts && !options.host_lists.is_empty();
        for _ in 0..app.count {
            let node = mapper.next_host(is_dealt).ok_or_else(|| mapper.no_room(app.count))?;
            mapper.running[node] += 1;
            mapper.placed[node] += 1;
            map.push(NodeId(node as u32), AppId(id));
        }
    }
    Ok(map)
}

fn candidates(options: &SpawnOptions, places: &[LaunchHost], parent: NodeId) -> Result<Vec<SpawnHost>, String> {
    let Some((first, filters)) = options.host_lists.split_first() else {
        return Ok((0..places.len()).map(|node| SpawnHost { node, count: None, max_slots: None }).collect());
    };
    let mut candidates = find_hosts(first, places, parent)?;
    for filter in filters {
        let allowed = find_hosts(filter, places, parent)?;
        candidates.retain(|candidate| allowed.iter().any(|other| other.node == candidate.node));
        if candidates.is_empty() {
            return Err(format!("the info keys '{}' and '{}' have no host in common", first.key, filter.key));
        }
    }
    Ok(candidates)
}

pub fn index_of(places: &[LaunchHost]) -> HostIndex {
    places.iter().map(|place| place.host.as_str()).collect()
}

/// `localhost` and its like stand for the parent's host.
pub fn find(name: &str, index: &HostIndex, places: &[LaunchHost], parent: NodeId) -> Option<usize> {
    index.find(name).or(hostlist::is_local(name, &places[parent.index()].host).then_some(parent.index()))
}

fn find_hosts(list: &NamedHosts, places: &[LaunchHost], parent: NodeId) -> Result<Vec<SpawnHost>, String> {
    let index = index_of(places);
    let mut found = Vec::new();
    for host in &list.hosts {
        let Some(node) = find(&host.name, &index, places, parent) else {
            return Err(format!(
                "the info key '{}' names '{}', and '{1}' is not one of the job's hosts; name it with --host, or with the key 'add-host'",
                list.key,
                printable(&host.name)
            ));
        };
        found.push(SpawnHost { node, count: host.slots, max_slots: host.max_slots });
    }
    Ok(found)
}

/// Places the ranks of one program. The lists of numbers are by node.
struct SpawnMapper<'a> {
    options: &'a SpawnOptions,
    candidates: &'a [SpawnHost],
    slots: Vec<u32>,
    max_slots: Vec<u32>,
    running: &'a mut [u32],
    /// The ranks of this program.
    placed: Vec<u32>,
    /// The candidate whose turn it is, and how many ranks it has got in this turn.
    turn: usize,
    taken: u32,
}

impl<'a> SpawnMapper<'a> {
    fn new(
        options: &'a SpawnOptions,
        candidates: &'a [SpawnHost],
        places: &[LaunchHost],
        running: &'a mut [u32],
    ) -> Self {
        let mut max_slots: Vec<_> = places.iter().map(|place| place.max_slots.unwrap_or(u32::MAX)).collect();
        let mut written: Vec<Option<u32>> = vec![None; places.len()];
        for &SpawnHost { node, count, max_slots: most } in candidates {
            max_slots[node] = max_slots[node].min(most.unwrap_or(u32::MAX));
            if let Some(count) = count {
                written[node] = Some(written[node].unwrap_or(0).saturating_add(count));
            }
        }
        let slots = places.iter().zip(written).map(|(place, written)| written.unwrap_or(place.slots)).collect();
        Self { options, candidates, slots, max_slots, running, placed: vec![0; places.len()], turn: 0, taken: 0 }
    }

    fn has_free_slot(&self, node: usize) -> bool {
        self.running[node] < self.slots[node]
    }

    fn has_room(&self, node: usize) -> bool {
        self.running[node] < self.max_slots[node]
            && self.options.per_host.as_ref().is_none_or(|most| self.placed[node] < most.ranks)
            && (self.has_free_slot(node) || !self.options.forbids_oversubscribing)
    }

    /// Free slots come first. Once there are none, the least crowded host takes the next rank, since a program cannot
    /// pass `--oversubscribe` and its parents often only wait.
    fn next_host(&mut self, is_dealt: bool) -> Option<usize> {
        let by_node = self.options.by_node;
        let follows_counts = is_dealt && self.options.per_host.is_none();
        let per_turn = |candidate: &SpawnHost| {
            if by_node {
                1
            } else if follows_counts {
                candidate.count.unwrap_or(1)
            } else {
                u32::MAX
            }
        };
        let needs_free_slot = !is_dealt && self.options.per_host.is_none();
        for _ in 0..=self.candidates.len() {
            let candidate = self.candidates[self.turn];
            let node = candidate.node;
            if self.taken < per_turn(&candidate)
                && self.has_room(node)
                && (self.has_free_slot(node) || !needs_free_slot)
            {
                self.taken += 1;
                return Some(node);
            }
            self.turn = (self.turn + 1) % self.candidates.len();
            self.taken = 0;
        }
        let open = self.candidates.iter().filter(|it| it.count != Some(0) && self.has_room(it.node)).map(|it| it.node);
        open.min_by_key(|&node| u64::from(self.running[node]) * 1024 / u64::from(self.slots[node].max(1)))
    }

    fn no_room(&self, count: u32) -> String {
        let ranks = counted(count, "rank");
        match (&self.options.per_host, self.options.host_lists.first()) {
            (Some(most), _) => format!("the info key '{}' leaves no room for {ranks} on the hosts", most.key),
            _ if self.options.forbids_oversubscribing => {
                format!("the info key 'map_by' forbids oversubscribing, and too few slots are free for {ranks}")
            }
            (_, Some(list)) => format!("the hosts of the info key '{}' have reached their max_slots", list.key),
            _ => "every host has reached its max_slots; raise them, or add hosts".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_message::SpawnKey;

    /// The parent has one of the first host's two slots.
    fn placed(
        count: u32,
        keys: &[(&str, &str)],
        deals_hosts: bool,
        max_slots: Option<u32>,
    ) -> Result<Vec<u32>, String> {
        let places = ["ash.example", "birch"].map(|host| LaunchHost {
            host: host.into(),
            slots: 2,
            max_slots,
            ..LaunchHost::default()
        });
        let key = |&(name, value): &(&str, &str)| SpawnKey {
            file: Some(Ok(value.as_bytes().to_vec().into())),
            ..SpawnKey::new(name, value)
        };
        let app = SpawnApp { count, info: keys.iter().map(key).collect(), deals_hosts, ..SpawnApp::default() };
        let options = SpawnOptions::read(&app)?;
        Ok(place(&[app], &[options], &places, &[1, 0], NodeId(0))?.nodes().map(|node| node.0).collect())
    }

    #[test]
    fn free_slots_come_first_and_the_rest_spreads_evenly() {
        assert_eq!(placed(7, &[], false, None).unwrap(), [0, 1, 1, 0, 1, 0, 1]);
    }

    #[test]
    fn named_hosts_and_ceilings_hold() {
        assert_eq!(placed(2, &[("host", "ash")], false, None).unwrap(), [0, 0]);
        assert_eq!(placed(2, &[("host", "birch"), ("hostfile", "ash\nbirch")], false, None).unwrap(), [1, 1]);
        let stranger = placed(1, &[("host", "cedar")], false, None).unwrap_err();
        assert!(stranger.contains("key 'host'") && stranger.contains("'cedar' is not one of the job's hosts"));
        assert!(placed(4, &[], false, Some(2)).unwrap_err().contains("max_slots"));
        assert!(placed(2, &[("hostfile", "birch max_slots=1")], false, None).unwrap_err().contains("'hostfile'"));
        assert!(placed(0, &[], false, None).is_err());
    }

    #[test]
    fn counts_are_dealt_under_pmi_and_are_slots_under_pmix() {
        let file = [("hostfile", "\u{feff}ash:2 # two\r\nbirch:1\r\n")];
        assert_eq!(placed(5, &file, true, None).unwrap(), [0, 0, 1, 0, 0]);
        assert_eq!(placed(2, &file, false, None).unwrap(), [0, 1]);
    }

    #[test]
    fn mappings_are_obeyed() {
        assert_eq!(placed(3, &[("map_by", "node"), ("host", "birch,ash")], false, None).unwrap(), [1, 0, 1]);
        assert_eq!(placed(4, &[("map_by", "PPR:2:node")], false, None).unwrap(), [0, 0, 1, 1]);
        assert!(placed(3, &[("npernode", "1")], false, None).unwrap_err().contains("'npernode'"));
        assert!(placed(4, &[("map_by", ":NOOVERSUBSCRIBE")], false, None).unwrap_err().contains("'map_by'"));
    }
}
