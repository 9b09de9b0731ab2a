//! Host names written with ranges, as in `ash[01-03,07],birch`.

use std::{collections::HashMap, fmt::Write};

/// The most names that one list may stand for.
pub const MAX_HOSTS: usize = 1_048_576;
const MAX_MENTIONS: usize = 4 * MAX_HOSTS;
/// The longest name, as in DNS.
const MAX_NAME: usize = 255;

/// Why a list such as `n[1-4]` cannot be expanded.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadHostList {
    #[error("the brackets in '{0}' do not pair up; write a range as in node[01-04]")]
    Brackets(String),
    #[error("'{0}' in brackets is not a number or a rising range; write it as in node[01-04,07]")]
    Range(String),
    #[error("the list stands for more than {MAX_HOSTS} hosts, which is the limit")]
    TooMany,
    #[error("the lists together name more than {MAX_MENTIONS} hosts, which is the limit")]
    TooManyInAll,
    #[error("a host name is longer than {MAX_NAME} bytes, which is the limit")]
    TooLong,
}

/// Splits at the commas that stand outside brackets.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let is_separator = move |letter| {
        inside = (inside || letter == '[') && letter != ']';
        letter == ',' && !inside
    };
    list.split(is_separator).filter(|item| !item.is_empty())
}

/// How many names the list stands for, without making them.
pub fn count(list: &str) -> Result<usize, BadHostList> {
    let mut total = 0usize;
    for item in items(list) {
        let sizes =
            parts(item)?.into_iter().map(|part| part.ranges.iter().map(Numbers::len).reduce(usize::saturating_add));
        total = total.saturating_add(sizes.flatten().fold(1, usize::saturating_mul));
    }
    if total > MAX_HOSTS { Err(BadHostList::TooMany) } else { Ok(total) }
}

/// Every name of the list, in the order written and with repeats kept.
pub fn expand(list: &str) -> Result<Vec<String>, BadHostList> {
    let mut all = Vec::with_capacity(count(list)?);
    for item in items(list) {
        let mut names = vec![String::new()];
        for Part { literal, ranges } in parts(item)? {
            names.iter_mut().for_each(|name| name.push_str(literal));
            if !ranges.is_empty() {
                names = names.iter().flat_map(|name| ranges.iter().flat_map(|range| range.after(name))).collect();
            }
        }
        all.append(&mut names);
    }
    Ok(all)
}

/// Plain text, and the brackets that follow it. An item's last part has none.
struct Part<'a> {
    literal: &'a str,
    ranges: Vec<Numbers>,
}

struct Numbers {
    first: u64,
    last: u64,
    width: usize,
}

impl Numbers {
    fn parse(range: &str) -> Result<Self, BadHostList> {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let number = |digits: &str| digits.bytes().all(|b| b.is_ascii_digit()).then(|| digits.parse::<u64>().ok())?;
        let bounds = number(low).zip(number(high)).filter(|(first, last)| first <= last && low.len() <= 20);
        let (first, last) = bounds.ok_or_else(|| BadHostList::Range(range.into()))?;
        Ok(Self { first, last, width: low.len() })
    }

    fn len(&self) -> usize {
        ((self.last - self.first) as usize).saturating_add(1)
    }

    fn widest(&self) -> usize {
        self.width.max(self.last.checked_ilog10().unwrap_or(0) as usize + 1)
    }

    fn after(&self, stem: &str) -> impl Iterator<Item = String> {
        (self.first..=self.last).map(move |number| format!("{stem}{number:0width$}", width = self.width))
    }
}

fn parts(item: &str) -> Result<Vec<Part<'_>>, BadHostList> {
    let (mut parts, mut rest, mut length) = (Vec::new(), Some(item), 0);
    while let Some(text) = rest {
        let (literal, bracketed) = text.split_once('[').map_or((text, None), |(before, after)| (before, Some(after)));
        let closed = bracketed.and_then(|bracketed| bracketed.split_once(']'));
        if literal.contains(']') || closed.is_some() != bracketed.is_some() {
            return Err(BadHostList::Brackets(item.into()));
        }
        let ranges = closed.iter().flat_map(|(ranges, _)| ranges.split(',')).map(Numbers::parse);
        let ranges = ranges.collect::<Result<Vec<_>, _>>()?;
        length += literal.len() + ranges.iter().map(Numbers::widest).max().unwrap_or(0);
        if length > MAX_NAME {
            return Err(BadHostList::TooLong);
        }
        parts.push(Part { literal, ranges });
        rest = closed.map(|(_, after)| after);
    }
    Ok(parts)
}

/// The names in all the lists of one command or file. Each list has a limit, but a few bytes make another list.
#[derive(Debug, Default)]
pub struct Mentions(usize);

impl Mentions {
    pub fn add(&mut self, names: usize) -> Result<(), BadHostList> {
        self.0 += names;
        if self.0 > MAX_MENTIONS { Err(BadHostList::TooManyInAll) } else { Ok(()) }
    }
}

/// The inverse of [`expand`]: neighbours that differ only in a final number share one pair of brackets.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let numbered: Vec<_> = names.into_iter().map(split_number).collect();
    let groups = numbered.chunk_by(|a, b| a.0 == b.0 && !a.1.is_empty() && !b.1.is_empty());
    let fold_group = |group: &[(&str, &str)]| match group {
        [(stem, digits)] => format!("{stem}{digits}"),
        _ => format!("{}[{}]", group[0].0, fold_numbers(group.iter().map(|name| name.1))),
    };
    groups.map(fold_group).collect::<Vec<_>>().join(",")
}

fn split_number(name: &str) -> (&str, &str) {
    let digits = name.bytes().rev().take_while(u8::is_ascii_digit).take(18).count();
    name.split_at(name.len() - digits)
}

fn fold_numbers<'a>(numbers: impl Iterator<Item = &'a str>) -> String {
    let mut runs: Vec<(&str, &str)> = Vec::new();
    for digits in numbers {
        let next = |first: &str, last: &str| last.parse::<u64>().map(|n| format!("{:01$}", n + 1, first.len()));
        match runs.last_mut() {
            Some((first, last)) if next(first, last).is_ok_and(|next| next == digits) => *last = digits,
            _ => runs.push((digits, digits)),
        }
    }
    let mut text = String::new();
    for (first, last) in runs {
        let _ = if first == last { write!(text, ",{first}") } else { write!(text, ",{first}-{last}") };
    }
    text.split_off(1)
}

/// The name up to its first dot. An address has no shorter form.
pub fn short(name: &str) -> &str {
    if name.parse::<std::net::IpAddr>().is_ok() { name } else { name.split('.').next().unwrap_or(name) }
}

/// Whether the name stands for the machine that calls itself `own_name`, as far as text can tell.
pub fn is_local(name: &str, own_name: &str) -> bool {
    let is_loopback = ["localhost", "localhost.localdomain", "127.0.0.1", "::1"].contains(&&*name.to_ascii_lowercase());
    let spellings = [(name, own_name), (short(name), own_name), (name, short(own_name))];
    is_loopback || spellings.iter().any(|(a, b)| a.eq_ignore_ascii_case(b))
}

/// Numbers host names in the order in which they first come. Letter case does not tell hosts apart.
#[derive(Clone, Debug, Default)]
pub struct HostIndex {
    by_name: HashMap<String, usize>,
    /// For the short form of each full name: the host, or `None` if several have it.
    by_short_name: HashMap<String, Option<usize>>,
}

impl HostIndex {
    /// The host's number, which is the next one if the name is new.
    pub fn insert(&mut self, name: &str) -> usize {
        let (key, next) = (name.to_ascii_lowercase(), self.by_name.len());
        if let Some(&known) = self.by_name.get(&key) {
            return known;
        }
        if short(&key) != key {
            self.by_short_name.entry(short(&key).into()).and_modify(|host| *host = None).or_insert(Some(next));
        }
        self.by_name.insert(key, next);
        next
    }

    /// The host of exactly this name.
    pub fn get(&self, name: &str) -> Option<usize> {
        self.by_name.get(&name.to_ascii_lowercase()).copied()
    }

    /// As [`get`](Self::get), but a short name also matches a full one, and the reverse, when only one fits.
    pub fn find(&self, name: &str) -> Option<usize> {
        let full = || self.by_short_name.get(&name.to_ascii_lowercase()).copied().flatten();
        self.get(name).or_else(full).or_else(|| self.get(short(name)))
    }
}

impl<'a> FromIterator<&'a str> for HostIndex {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        let mut index = Self::default();
        names.into_iter().for_each(|name| _ = index.insert(name));
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        assert_eq!(expand("ash[09-10,07],birch").unwrap(), ["ash09", "ash10", "ash07", "birch"]);
        assert_eq!(expand("r[1-2]n[0,5].ib").unwrap(), ["r1n0.ib", "r1n5.ib", "r2n0.ib", "r2n5.ib"]);
        assert_eq!(fold(["n9", "n10", "n12", "head", "x01"]), "n[9-10,12],head,x01");
    }

    #[test]
    fn bad_lists_are_refused_without_expansion() {
        assert_eq!(expand("h[1-9999999999]"), Err(BadHostList::TooMany));
        assert_eq!(expand("h[1-2000]x[1-2000]"), Err(BadHostList::TooMany));
        assert_eq!(expand("[0-18446744073709551615]"), Err(BadHostList::TooMany));
        assert_eq!(count("r[1-1000]n[1-999,7],login"), Ok(1_000_001));
        assert_eq!(expand("h[3-1]"), Err(BadHostList::Range("3-1".into())));
        assert_eq!(expand("h[1"), Err(BadHostList::Brackets("h[1".into())));
        assert_eq!(expand(&"h".repeat(256)), Err(BadHostList::TooLong));
    }

    #[test]
    fn a_short_name_matches_a_full_one_when_only_one_fits() {
        let index = HostIndex::from_iter(["w.1.example", "w.2.example", "Ash.example", "birch", "10.0.0.1", "BIRCH"]);
        let found = ["w", "w.2.example", "ash", "birch.example", "10", "ash.other"].map(|name| index.find(name));
        assert_eq!(found, [None, Some(1), Some(2), Some(3), None, None]);
        assert!(is_local("ASH", "ash.example") && is_local("localhost", "ash") && !is_local("w.1.x", "w.2.x"));
    }

    proptest! {
        #[test]
        fn folding_loses_nothing(names in vec("[ab]0?[0-9]{0,2}", 0..30)) {
            prop_assert_eq!(expand(&fold(names.iter().map(String::as_str))).unwrap(), names);
        }
    }
}
