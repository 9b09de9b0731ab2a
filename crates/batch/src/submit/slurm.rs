//! sbatch, squeue and scancel.

use super::{BatchSystem, Run, Size, Standing, Submission, Ticket, clock, no_script, words};
use muster_model::{hostlist, printable};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::Duration;

/// The short flags of sbatch that take no value in the next word.
const LONE_LETTERS: &str = "HhkOQsVvW";
/// The long ones.
const LONE_NAMES: [&str; 20] = [
    "contiguous",
    "exclusive",
    "get-user-env",
    "hold",
    "ignore-pbs",
    "nice",
    "no-kill",
    "no-requeue",
    "overcommit",
    "oversubscribe",
    "parsable",
    "propagate",
    "quiet",
    "reboot",
    "requeue",
    "spread-job",
    "test-only",
    "use-min-nodes",
    "verbose",
    "wait",
];
/// By letter and by name, with the reason.
const REFUSED: [(&str, &str, &str); 8] = [
    ("a", "array", "each allocation is a job of its own"),
    ("J", "job-name", "muster finds its allocations by their names"),
    ("M", "clusters", "muster looks for its allocations on this cluster only"),
    ("Q", "quiet", "muster needs sbatch's answer"),
    ("W", "wait", "muster needs sbatch's answer at once"),
    ("", "requeue", "the pool asks for a new allocation by itself"),
    ("", "test-only", "nothing would be queued"),
    ("", "wrap", "muster writes the script itself; --setup adds commands to it"),
];
const REFUSED_VARIABLES: [&str; 3] = ["SBATCH_ARRAY_INX", "SBATCH_CLUSTERS", "SBATCH_WAIT"];
const ENDED: [&str; 9] =
    ["BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"];

/// Slurm.
#[derive(Clone, Copy, Debug)]
pub struct Slurm;

/// A flag without its dashes.
struct Flag<'a> {
    name: &'a str,
    value: Option<&'a str>,
}

fn split(all: &[String]) -> Result<Vec<Flag<'_>>, String> {
    let mut flags = Vec::new();
    let mut all = all.iter().map(String::as_str);
    while let Some(word) = all.next() {
        let mut next = || all.next().map(Some).ok_or_else(|| format!("{} needs a value", printable(word)));
        if let Some(long) = word.strip_prefix("--").filter(|long| !long.is_empty()) {
            flags.push(match long.split_once('=') {
                Some((name, value)) => Flag { name, value: Some(value) },
                None if LONE_NAMES.iter().any(|lone| lone.starts_with(long)) => Flag { name: long, value: None },
                None => Flag { name: long, value: next()? },
            });
            continue;
        }
        let is_sound = |letters: &&str| letters.starts_with(|letter: char| letter.is_ascii_alphabetic());
        let mut letters = word.strip_prefix('-').filter(is_sound).ok_or_else(|| no_script(word))?;
        while let Some((name, rest)) = letters.split_at_checked(1) {
            if !LONE_LETTERS.contains(name) {
                flags.push(Flag { name, value: if rest.is_empty() { next()? } else { Some(rest) } });
                break;
            }
            flags.push(Flag { name, value: None });
            letters = rest;
        }
    }
    Ok(flags)
}

/// Slurm rounds a limit up to whole minutes, and takes zero for none.
fn length(text: &str) -> Option<Duration> {
    let seconds = match text.split_once('-') {
        Some((days, rest)) => {
            let units = [1, 60, 3600].get(2usize.checked_sub(rest.matches(':').count())?..)?;
            clock(days, &[86_400])? + clock(rest, units)?
        }
        None if text.contains(':') => clock(text, &[1, 60, 3600])?,
        None => clock(text, &[60])?,
    };
    (seconds > 0).then(|| Duration::from_secs(seconds.next_multiple_of(60)))
}

/// Slurm would put allocations that take a part of a node side by side. Its last `--exclude` counts.
fn exclusion(flags: &[Flag], avoided: &[String]) -> Option<String> {
    let find = |names: &[&str]| flags.iter().rfind(|flag| names.contains(&flag.name));
    let own = find(&["x", "exclude"]).and_then(|flag| flag.value);
    let is_settled = find(&["exclusive"]).is_some_and(|flag| flag.value.is_none())
        || find(&["w", "nodelist", "F", "nodefile"]).is_some()
        || own.is_some_and(|list| list.contains('/'));
    let own = own.map(|list| format!("{list},")).unwrap_or_default();
    let avoided = hostlist::fold(avoided.iter().map(String::as_str));
    (!is_settled && !avoided.is_empty()).then(|| format!("--exclude={own}{avoided}"))
}

fn without_patterns(path: &std::path::Path) -> OsString {
    let parts: Vec<_> = path.as_os_str().as_bytes().split(|&byte| byte == b'%').collect();
    OsString::from_vec(parts.join(&b"%%"[..]))
}

impl BatchSystem for Slurm {
    fn programs(&self) -> &'static [&'static str] {
        &["sbatch", "squeue", "scancel"]
    }

    fn read_flags(&self, flags: &[String], is_set: &dyn Fn(&str) -> bool) -> Result<Size, String> {
        if let Some(name) = REFUSED_VARIABLES.into_iter().find(|name| is_set(name)) {
            return Err(format!("muster could not look after its allocations with {name} set; unset it"));
        }
        let mut size = Size::default();
        let mut has_count = false;
        for Flag { name, value } in split(flags)? {
            let is_meant =
                |letter: &str, long: &str| if name.len() == 1 { name == letter } else { long.starts_with(name) };
            if let Some((_, long, why)) = REFUSED.iter().find(|(letter, long, _)| is_meant(letter, long)) {
                return Err(format!("leave out --{long}, since {why}"));
            }
            let text = value.unwrap_or_default();
            match name {
                "N" | "nodes" => {
                    has_count = true;
                    size.nodes = text.rsplit('-').next().and_then(|most| most.parse().ok()).filter(|&most| most > 0);
                }
                "n" | "ntasks" | "w" | "nodelist" | "F" | "nodefile" | "G" | "gpus" => has_count = true,
                "t" | "time" => size.length = length(text),
                "exclusive" => size.is_exclusive = value.is_none(),
                _ => {}
            }
            size.names_gpus |= name == "G" || name.contains("gpu") || text.contains("gpu");
        }
        size.nodes = size.nodes.or((!has_count).then_some(1));
        Ok(size)
    }

    fn try_flags(&self, run: Run, flags: &[String]) -> Result<(), String> {
        let arguments = words(["--test-only"].into_iter().chain(flags.iter().map(String::as_str)));
        run("sbatch", &arguments, b"#!/bin/sh\ntrue\n")?.stdout_of("sbatch").map(drop)
    }

    fn submit(&self, run: Run, Submission { name, flags, avoided, log, script }: Submission) -> Result<String, String> {
        let mut arguments = words(["--parsable", "--no-requeue", "--job-name", name, "--output"]);
        arguments.push(without_patterns(log));
        arguments.extend(flags.iter().map(Into::into));
        arguments.extend(exclusion(&split(flags)?, avoided).map(Into::into));
        let answer = run("sbatch", &arguments, script)?.stdout_of("sbatch")?;
        // A site's plug-in may print lines of its own.
        let ids = answer.lines().rev().filter_map(|line| line.trim().split(';').next()?.parse::<u64>().ok());
        ids.map(|id| id.to_string())
            .next()
            .ok_or_else(|| format!("sbatch has printed no id: {}", printable(answer.trim())))
    }

    fn look_up(&self, run: Run, tickets: &[Ticket]) -> Result<Vec<Standing>, String> {
        let names = Vec::from_iter(tickets.iter().map(|ticket| &*ticket.name)).join(",");
        let arguments = words(["--noheader", "--all", "--states=all", "--format=%j|%i|%T|%r", "--name", &names]);
        let listing = run("squeue", &arguments, b"")?.stdout_of("squeue")?;
        let rows: Vec<Vec<_>> = listing.lines().map(|line| line.trim().splitn(4, '|').collect()).collect();
        let standing = |ticket: &Ticket| match rows.iter().find(|row| row[0] == ticket.name).map(Vec::as_slice) {
            Some(&[_, id, "PENDING" | "CONFIGURING", reason]) => {
                Standing::Queued { id: id.into(), reason: reason.into() }
            }
            Some(&[_, _, state, _]) if ENDED.contains(&state) => Standing::Over(Some(state.into())),
            Some(&[_, id, ..]) => Standing::Running { id: id.into() },
            _ => Standing::Over(None),
        };
        Ok(tickets.iter().map(standing).collect())
    }

    fn cancel(&self, run: Run, name: &str) -> Result<(), String> {
        run("scancel", &words(["--name", name]), b"")?.stdout_of("scancel").map(drop)
    }
}
