//! Rankfiles, whose lines are `rank R=HOST slot=CORES`, and sequences, whose lines are hosts.

use super::{first_setting, hostfile};
use crate::{Line, Source, SyntaxError, values};
use muster_model::placement::{LogicalCpus, Pin, RankLine, RankList};
use muster_model::{MAX_CPUS, MAX_RANKS, counted, ranges};

const SHAPE: &str = "write: rank 0=ash slot=0-1";

/// `hosts` are the job's, which `+nK` counts in. Only the first `needed` ranks must be there.
pub fn read(source: &Source, hosts: &[&str], needed: Option<usize>) -> Result<RankList, SyntaxError> {
    let mut numbered = Vec::new();
    for (line, text) in source.entries() {
        numbered.push(rank_line(source, line, text, hosts)?);
    }
    numbered.sort_by_key(|&(rank, ..)| rank);
    if let Some([_, (rank, written, _)]) = numbered.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(source.error(source.span_of(written), format!("rank {rank} is listed twice")).help("keep one"));
    }
    let gap = (0..).zip(&numbered).position(|(expected, (rank, ..))| *rank != expected);
    if let Some(missing) = gap.filter(|&missing| needed.is_none_or(|needed| needed > missing)) {
        let error = source.error(source.span_of(numbered[missing].1), format!("rank {missing} has no line"));
        return Err(error.help("number the ranks from 0 without a gap"));
    }
    if numbered.is_empty() {
        return Err(SyntaxError::new(format!("'{}' lists no rank", source.name())).help(SHAPE));
    }
    Ok(rank_list(source, numbered.into_iter().take(gap.unwrap_or(usize::MAX)).map(|(.., line)| line).collect()))
}

pub fn sequence(source: &Source) -> Result<RankList, SyntaxError> {
    let line = |mention: hostfile::Mention| RankLine { host: mention.host.name, pin: None, span: mention.span };
    Ok(rank_list(source, hostfile::read(source)?.into_iter().map(line).collect()))
}

pub fn rank_list(source: &Source, lines: Vec<RankLine>) -> RankList {
    RankList { file: source.name().into(), text: source.text().into(), lines }
}

fn rank_line<'a>(
    source: &Source,
    line: Line,
    text: &'a str,
    hosts: &[&str],
) -> Result<(u32, &'a str, RankLine), SyntaxError> {
    let malformed = |part: &str| line.blame(part, SyntaxError::new("this is not part of a rank's line").help(SHAPE));
    let after_keyword = text.split_at_checked(4).filter(|(word, _)| word.eq_ignore_ascii_case("rank"));
    let (number, host, rest) =
        after_keyword.and_then(|(_, rest)| first_setting(rest.trim_start())).ok_or_else(|| malformed(text))?;
    let rank = values::number(number, 0, MAX_RANKS - 1).map_err(|error| line.blame(number, error))?;
    let is_slot = |key: &str| ["slot", "slots"].iter().any(|known| key.trim().eq_ignore_ascii_case(known));
    let pin = match rest.split_once('=') {
        Some((key, cpus)) if is_slot(key) => Some(Pin::Logical(logical_cpus(cpus, line)?)),
        None if rest.is_empty() => None,
        _ => return Err(malformed(rest)),
    };
    let span = source.span_of(host).start..source.span_of(text).end;
    let host = named_host(host, hosts).map_err(|error| line.blame(host, error))?;
    Ok((rank, number, RankLine { host, pin, span }))
}

fn named_host(written: &str, hosts: &[&str]) -> Result<String, SyntaxError> {
    let Some(position) = written.strip_prefix("+n").or_else(|| written.strip_prefix("+N")) else {
        return hostfile::check_name(written).map(|()| written.into());
    };
    let hosts = if hosts.is_empty() { &["localhost"] } else { hosts };
    let host = position.parse().ok().and_then(|position: usize| hosts.get(position));
    let range = || format!("the job has {}, counted from +n0", counted(hosts.len() as u64, "host"));
    host.map(|&host| host.into()).ok_or_else(|| SyntaxError::new(format!("there is no host {written}")).help(range()))
}

/// `2-3`, `1:0,2`, `0:*` or `0:0-1;1:0-1`. A package holds for the cores after it, up to the next `;`.
fn logical_cpus(text: &str, line: Line) -> Result<Vec<LogicalCpus>, SyntaxError> {
    let mut parts = Vec::new();
    for group in text.split(';') {
        let mut package = None;
        for mut item in group.split(',').map(str::trim) {
            if let Some((number, cores)) = item.split_once(':') {
                package = Some(values::number(number, 0, MAX_CPUS).map_err(|error| line.blame(number, error))?);
                item = cores.trim();
            }
            let cpus = (item != "*").then(|| ranges::parse(item)).transpose();
            let cpus = cpus.map_err(|error| line.blame(item, SyntaxError::new(error)))?;
            parts.push(LogicalCpus { package, cpus: cpus.map(|ranges| ranges[0]) });
        }
    }
    Ok(parts)
}
