//! LSF's affinity file: a line for each task with its host, its CPUs, and perhaps its memory nodes and policy.

use crate::{Source, SyntaxError};
use muster_model::placement::{Pin, RankLine, RankList};
use muster_model::{CpuSet, MemoryPolicy};

/// LSF leaves the file without CPUs for a job that asked for no affinity.
pub fn read(source: &Source) -> Result<Option<RankList>, SyntaxError> {
    let mut lines = Vec::new();
    for (line, text) in source.entries() {
        let set = |word: &str| word.parse::<CpuSet>().map_err(|error| line.blame(word, SyntaxError::new(error)));
        let words: Vec<&str> = text.split_whitespace().collect();
        let memory = match words.get(2..).unwrap_or_default() {
            [] => None,
            [nodes, "1"] => Some(MemoryPolicy::Bind(set(nodes)?)),
            [nodes] | [nodes, "2"] => Some(MemoryPolicy::Prefer(set(nodes)?)),
            [.., last] => return Err(line.blame(last, "expected a host, CPUs, memory nodes and the policy 1 or 2")),
        };
        let pin = words.get(1).map(|cpus| set(cpus)).transpose()?.map(|cpus| Pin::Os { cpus, memory });
        lines.push(RankLine { host: words[0].into(), pin, span: source.span_of(text) });
    }
    Ok(lines.iter().any(|line| line.pin.is_some()).then(|| super::rankfile::rank_list(source, lines)))
}
