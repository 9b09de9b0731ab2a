//! Names for a job's processes, one by one and in sets.

use crate::RangeSet;
use muster_model::Rank;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt};

muster_model::id! {
    /// One of a job's namespaces. The launched ranks are world 0, and each spawn adds one.
    WorldId
}

/// Tells apart the jobs that share a set of agents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobKey(pub u64);

/// One process of a job: a rank within a world.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Proc {
    pub world: WorldId,
    pub rank: Rank,
}

impl Proc {
    pub fn new(world: u32, rank: u32) -> Self {
        Self { world: WorldId(world), rank: Rank(rank) }
    }
}

impl fmt::Display for Proc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Procs::from_iter([*self]).fmt(f)
    }
}

/// No world's set is empty, so equal sets compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Procs(BTreeMap<WorldId, RangeSet>);

impl Procs {
    pub fn of(world: WorldId, ranks: RangeSet) -> Self {
        Self::from_worlds([(world, ranks)])
    }

    fn from_worlds(worlds: impl IntoIterator<Item = (WorldId, RangeSet)>) -> Self {
        Self(worlds.into_iter().filter(|(_, ranks)| !ranks.is_empty()).collect())
    }

    pub fn insert(&mut self, proc: Proc) {
        self.0.entry(proc.world).or_default().insert(proc.rank.0);
    }

    pub fn insert_all(&mut self, other: &Self) {
        for (world, ranks) in other.worlds() {
            self.0.entry(world).or_default().insert_all(ranks);
        }
    }

    pub fn contains(&self, proc: Proc) -> bool {
        self.0.get(&proc.world).is_some_and(|ranks| ranks.contains(proc.rank.0))
    }

    pub fn len(&self) -> u32 {
        self.0.values().map(RangeSet::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn worlds(&self) -> impl Iterator<Item = (WorldId, &RangeSet)> {
        self.0.iter().map(|(&world, ranks)| (world, ranks))
    }

    pub fn iter(&self) -> impl Iterator<Item = Proc> + '_ {
        self.worlds().flat_map(|(world, ranks)| ranks.iter().map(move |rank| Proc::new(world.0, rank)))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self::from_worlds(
            self.worlds().filter_map(|(world, ranks)| Some((world, ranks.intersection(other.0.get(&world)?)))),
        )
    }

    pub fn difference(&self, other: &Self) -> Self {
        let less =
            |world, ranks: &RangeSet| other.0.get(&world).map_or_else(|| ranks.clone(), |out| ranks.difference(out));
        Self::from_worlds(self.worlds().map(|(world, ranks)| (world, less(world, ranks))))
    }
}

impl FromIterator<Proc> for Procs {
    fn from_iter<I: IntoIterator<Item = Proc>>(procs: I) -> Self {
        let mut set = Self::default();
        for proc in procs {
            set.insert(proc);
        }
        set
    }
}

/// As in "ranks 0-2 and rank 1 of spawn 1".
impl fmt::Display for Procs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (world, ranks)) in self.worlds().enumerate() {
            write!(
                f,
                "{}rank{} {ranks}",
                if index > 0 { " and " } else { "" },
                if ranks.len() > 1 { "s" } else { "" }
            )?;
            if world.0 > 0 {
                write!(f, " of spawn {world}")?;
            }
        }
        Ok(())
    }
}
