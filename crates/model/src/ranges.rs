//! Lists of numbers written as `0-3,8`.

use std::fmt::Write;

/// Joins neighbours into inclusive ranges, keeping the order given.
pub fn runs(numbers: impl IntoIterator<Item = u32>) -> Vec<(u32, u32)> {
    let mut runs: Vec<(u32, u32)> = Vec::new();
    for number in numbers {
        match runs.last_mut() {
            Some((_, last)) if last.checked_add(1) == Some(number) => *last = number,
            _ => runs.push((number, number)),
        }
    }
    runs
}

/// Writes numbers with every run of two or more folded.
pub fn fold(numbers: impl IntoIterator<Item = u32>) -> String {
    let mut text = String::new();
    for (first, last) in runs(numbers) {
        let comma = if text.is_empty() { "" } else { "," };
        let _ = if first == last { write!(text, "{comma}{first}") } else { write!(text, "{comma}{first}-{last}") };
    }
    text
}

/// A part of a list that is no number or rising range.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("'{0}' is not a number or a rising range such as 0-3")]
pub struct BadRange(pub String);

/// Reads inclusive ranges in the order written, without expanding them.
pub fn parse(text: &str) -> Result<Vec<(u32, u32)>, BadRange> {
    let number = |digits: &str| digits.bytes().all(|b| b.is_ascii_digit()).then(|| digits.parse::<u32>().ok())?;
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        number(first).zip(number(last)).filter(|(first, last)| first <= last).ok_or_else(|| BadRange(item.into()))
    };
    text.split(',').map(range).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_two_or_more_fold() {
        assert_eq!(fold([0, 1, 3, 5, 6, 7]), "0-1,3,5-7");
        assert_eq!(fold([]), "");
    }

    #[test]
    fn malformed_items_are_named() {
        assert_eq!(parse("4,0-2"), Ok(vec![(4, 4), (0, 2)]));
        for bad in ["", "3-1", "0-", "+1", "a", "99999999999"] {
            assert_eq!(parse(&format!("0,{bad}")), Err(BadRange(bad.into())));
        }
    }
}
