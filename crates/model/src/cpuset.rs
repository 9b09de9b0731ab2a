//! Sets of CPU numbers.

use crate::ranges;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::{fmt, str::FromStr};

/// CPU numbers stay below this; Linux itself stops at 8,192.
pub const MAX_CPUS: u32 = 65_536;

/// A bit for each CPU. The last word is never zero, so equal sets compare and hash alike.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct CpuSet(Vec<u64>);

impl CpuSet {
    pub fn insert(&mut self, cpu: u32) {
        let word = cpu as usize / 64;
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        self.0[word] |= 1 << (cpu % 64);
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.word(cpu as usize / 64) >> (cpu % 64) & 1 == 1
    }

    pub fn len(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.iter().next()
    }

    /// The CPUs in rising order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        ones(self.0.iter().copied())
    }

    /// The CPUs that `other` lacks, in rising order, without building a set of them.
    pub fn iter_without<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = u32> + 'a {
        ones(self.0.iter().enumerate().map(|(at, word)| word & !other.word(at)))
    }

    /// The set as the kernel takes it: CPU `n` is bit `n % 64` of word `n / 64`.
    pub fn words(&self) -> &[u64] {
        &self.0
    }

    pub fn from_words(mut words: Vec<u64>) -> Self {
        while words.last() == Some(&0) {
            words.pop();
        }
        Self(words)
    }

    /// Reads hexadecimal digits, perhaps after `0x`, in which bit `n` stands for CPU `n`.
    pub fn from_mask(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("0x").unwrap_or(text).as_bytes();
        let word = |digits: &[u8]| {
            digits.iter().try_fold(0, |word, &digit| Some(word << 4 | u64::from(char::from(digit).to_digit(16)?)))
        };
        let words = digits.rchunks(16).map(word).collect::<Option<_>>();
        words.filter(|_| (1..=MAX_CPUS as usize / 4).contains(&digits.len())).map(Self::from_words)
    }

    pub fn union(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a | b)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a & b)
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a & !b)
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(a, b)| a & b != 0)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.iter().enumerate().all(|(at, word)| word & !other.word(at) == 0)
    }

    fn word(&self, at: usize) -> u64 {
        self.0.get(at).copied().unwrap_or(0)
    }

    fn combine(&self, other: &Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        let words = self.0.len().max(other.0.len());
        Self::from_words((0..words).map(|at| operation(self.word(at), other.word(at))).collect())
    }
}

fn ones(words: impl Iterator<Item = u64>) -> impl Iterator<Item = u32> {
    (0..).step_by(64).zip(words).flat_map(|(base, word)| {
        let nonzero = |bits: u64| (bits != 0).then_some(bits);
        std::iter::successors(nonzero(word), move |bits| nonzero(bits & (bits - 1)))
            .map(move |bits| base + bits.trailing_zeros())
    })
}

impl Extend<u32> for CpuSet {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, cpus: I) {
        cpus.into_iter().for_each(|cpu| self.insert(cpu));
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        let mut set = Self::default();
        set.extend(cpus);
        set
    }
}

/// Collecting sets gives their union.
impl<'a> FromIterator<&'a CpuSet> for CpuSet {
    fn from_iter<I: IntoIterator<Item = &'a CpuSet>>(sets: I) -> Self {
        sets.into_iter().flat_map(CpuSet::iter).collect()
    }
}

/// Why a text is no list of CPUs.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadCpuList {
    #[error(transparent)]
    Range(#[from] ranges::BadRange),
    #[error("CPU {0} is past the limit of {MAX_CPUS} CPUs on one node")]
    TooHigh(u32),
}

impl FromStr for CpuSet {
    type Err = BadCpuList;

    fn from_str(text: &str) -> Result<Self, BadCpuList> {
        let mut set = Self::default();
        if !text.is_empty() {
            for (first, last) in ranges::parse(text)? {
                if last >= MAX_CPUS {
                    return Err(BadCpuList::TooHigh(last));
                }
                set.extend(first..=last);
            }
        }
        Ok(set)
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&ranges::fold(self.iter()))
    }
}

/// In JSON a set is a list such as `"0-3,8"`.
impl Serialize for CpuSet {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.collect_str(self) } else { self.0.serialize(to) }
    }
}

impl<'de> Deserialize<'de> for CpuSet {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() {
            String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
        } else {
            Vec::deserialize(from).map(Self::from_words)
        }
    }
}

impl fmt::Debug for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::btree_set, prelude::*};

    proptest! {
        #[test]
        fn behaves_as_a_set(a in btree_set(0..300u32, 0..40), b in btree_set(0..300u32, 0..40)) {
            let (x, y): (CpuSet, CpuSet) = (a.iter().copied().collect(), b.iter().copied().collect());
            prop_assert_eq!(x.to_string().parse(), Ok(x.clone()));
            prop_assert_eq!(x.len() as usize, a.len());
            prop_assert_eq!(x.union(&y), a.union(&b).copied().collect());
            prop_assert_eq!(x.intersection(&y), a.intersection(&b).copied().collect());
            prop_assert_eq!(x.difference(&y), a.difference(&b).copied().collect());
            prop_assert!(x.iter_without(&y).eq(a.difference(&b).copied()));
            prop_assert_eq!(x.is_subset(&y), a.is_subset(&b));
            prop_assert_eq!(x.intersects(&y), !a.is_disjoint(&b));
        }
    }

    #[test]
    fn a_huge_range_is_refused_before_it_is_expanded() {
        assert_eq!("0-4000000000".parse::<CpuSet>(), Err(BadCpuList::TooHigh(4_000_000_000)));
    }
}
