//! Sets of ranks or nodes, which stay small when they are mostly consecutive.

use serde::{Deserialize, Serialize};
use std::{fmt, ops::Range};

/// Half-open ranges in rising order, none of them empty or touching the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RangeSet(Vec<(u32, u32)>);

impl RangeSet {
    pub fn one(number: u32) -> Self {
        (number..number + 1).into()
    }

    pub fn insert(&mut self, number: u32) {
        self.insert_range(number..number + 1);
    }

    pub fn insert_range(&mut self, Range { mut start, mut end }: Range<u32>) {
        if start < end {
            let touched = self.0.partition_point(|run| run.1 < start)..self.0.partition_point(|run| run.0 <= end);
            for run in &self.0[touched.clone()] {
                start = start.min(run.0);
                end = end.max(run.1);
            }
            self.0.splice(touched, [(start, end)]);
        }
    }

    pub fn insert_all(&mut self, other: &Self) {
        for range in other.ranges() {
            self.insert_range(range);
        }
    }

    pub fn contains(&self, number: u32) -> bool {
        self.0.get(self.0.partition_point(|run| run.1 <= number)).is_some_and(|run| run.0 <= number)
    }

    pub fn len(&self) -> u32 {
        self.0.iter().map(|run| run.1 - run.0).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u32>> + '_ {
        self.0.iter().map(|run| run.0..run.1)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.ranges().flatten()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let overlaps = self.0.iter().flat_map(|mine| {
            let later = &other.0[other.0.partition_point(|run| run.1 <= mine.0)..];
            later.iter().take_while(|run| run.0 < mine.1).map(|run| (run.0.max(mine.0), run.1.min(mine.1)))
        });
        Self(overlaps.collect())
    }

    pub fn difference(&self, other: &Self) -> Self {
        let starts = [0].into_iter().chain(other.0.iter().map(|run| run.1));
        let ends = other.0.iter().map(|run| run.0).chain([u32::MAX]);
        self.intersection(&Self(starts.zip(ends).filter(|gap| gap.0 < gap.1).collect()))
    }
}

impl From<Range<u32>> for RangeSet {
    fn from(range: Range<u32>) -> Self {
        let mut set = Self::default();
        set.insert_range(range);
        set
    }
}

impl Extend<u32> for RangeSet {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, numbers: I) {
        for number in numbers {
            self.insert(number);
        }
    }
}

impl FromIterator<u32> for RangeSet {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        let mut set = Self::default();
        for number in numbers {
            set.insert(number);
        }
        set
    }
}

/// Shows the first few ranges, so that a message stays a line long.
impl fmt::Display for RangeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.len().min(12));
        f.write_str(&muster_model::ranges::fold(shown.iter().flat_map(|run| run.0..run.1)))?;
        if rest.is_empty() { Ok(()) } else { write!(f, " and {} more", Self(rest.into()).len()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};
    use std::collections::BTreeSet;

    proptest! {
        #[test]
        fn behaves_as_a_set(a in vec(0..40u32, 0..30), b in vec(0..40u32, 0..30)) {
            let (x, y): (RangeSet, RangeSet) = (a.iter().copied().collect(), b.iter().copied().collect());
            let a = BTreeSet::from_iter(a);
            let b = BTreeSet::from_iter(b);
            prop_assert!(x.iter().eq(a.iter().copied()));
            prop_assert!((0..41).all(|number| x.contains(number) == a.contains(&number)));
            prop_assert_eq!(x.intersection(&y), a.intersection(&b).copied().collect());
            prop_assert_eq!(x.difference(&y), a.difference(&b).copied().collect());
            let mut both = x;
            both.insert_all(&y);
            prop_assert_eq!(both, a.union(&b).copied().collect());
        }
    }
}
