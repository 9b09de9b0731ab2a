//! The words by which the pool's commands are told which jobs are meant.

use super::run_id;
use muster_model::ranges;
use muster_model::resources::{JobId, RunId};

/// Some jobs, as a user has named them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobName {
    /// `7` or `7_3`.
    Id(RunId),
    /// `7-12`: those of these jobs that there are.
    Range { first: JobId, last: JobId },
    /// `7_3-9`: those of these elements that the array has.
    Elements { job: JobId, first: u32, last: u32 },
    /// The job that was submitted last.
    Last,
    /// The jobs of this name, or else the one with this key.
    Named(String),
}

const EXPECTED: &str = "expected jobs as in 7, 7-12, 7_3, 7_[3-9,12] or 1,4,7, or 'last', or a job's name or key";

/// Reads one word. One that has only what ids are made of is never a name, so that a slip is not looked up.
pub fn job_names(word: &str) -> Result<Vec<JobName>, String> {
    if word == "last" {
        return Ok(vec![JobName::Last]);
    } else if !word.chars().all(|letter| letter.is_ascii_digit() || "_-,[]".contains(letter)) {
        return Ok(vec![JobName::Named(word.into())]);
    }
    let mut names = Vec::new();
    for item in muster_model::hostlist::items(word) {
        names.extend(read_ids(item).ok_or(EXPECTED)?);
    }
    if names.is_empty() { Err(EXPECTED.into()) } else { Ok(names) }
}

fn read_ids(item: &str) -> Option<Vec<JobName>> {
    if let Ok(id) = run_id(item) {
        return Some(vec![JobName::Id(id)]);
    }
    let Some((job, elements)) = item.split_once('_') else {
        let [(first @ 1.., last)] = ranges::parse(item).ok()?[..] else { return None };
        return Some(vec![JobName::Range { first: JobId(first), last: JobId(last) }]);
    };
    let job = run_id(job).ok()?.job;
    let elements = elements.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(elements);
    let name = |(first, last)| {
        if first == last {
            JobName::Id(RunId { job, element: Some(first) })
        } else {
            JobName::Elements { job, first, last }
        }
    };
    Some(ranges::parse(elements).ok()?.into_iter().map(name).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn ids_ranges_and_names_are_told_apart() {
        let id = |job, element| JobName::Id(RunId { job: JobId(job), element });
        let elements = JobName::Elements { job: JobId(7), first: 0, last: 9 };
        let range = JobName::Range { first: JobId(2), last: JobId(4) };
        assert_eq!(
            job_names("1,2-4,7_[0-9,12],7_0-9"),
            Ok(vec![id(1, None), range, elements.clone(), id(7, Some(12)), elements])
        );
        assert_eq!(job_names("3d-run,b"), Ok(vec![JobName::Named("3d-run,b".into())]));
        for slip in ["", "0", "0-3", "4-2", "7_", "_3", "7_[", "7_[]", "1-", ",", "7_3_1", "99999999999"] {
            assert!(job_names(slip).is_err(), "{slip}");
        }
    }

    proptest! {
        #[test]
        fn what_looks_like_ids_is_ids_or_a_mistake(word in r"[0-9_,\[\]-]{0,12}") {
            if let Ok(names) = job_names(&word) {
                prop_assert!(!names.is_empty() && !names.iter().any(|name| matches!(name, JobName::Named(_))));
            }
        }
    }
}
