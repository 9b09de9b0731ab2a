//! qsub, qstat, qselect and qdel, as far as PBS Professional, OpenPBS and Torque agree.

use super::{BatchSystem, Run, Said, Size, Standing, Submission, Ticket, clock, no_script, words};
use muster_model::printable;
use std::time::Duration;

/// The flags of qsub that take no value.
const LONE_LETTERS: &str = "fGhInVXxz";
const REFUSED: [(&str, &str); 5] = [
    ("I", "an allocation has no terminal"),
    ("J", "each allocation is a job of its own"),
    ("t", "each allocation is a job of its own"),
    ("N", "muster finds its allocations by their names"),
    ("z", "muster needs qsub's answer"),
];

/// PBS Professional, OpenPBS or Torque.
#[derive(Clone, Copy, Debug)]
pub struct Pbs;

/// Of `2:ncpus=8+ncpus=4`. A part without a count is one node.
fn count_nodes(parts: &str) -> Option<u32> {
    let count = |part: &str| part.split(':').next().and_then(|count| count.parse().ok()).unwrap_or(1);
    parts.split('+').map(count).try_fold(0, u32::checked_add).filter(|&nodes| nodes > 0)
}

fn read_resources(list: &str, size: &mut Size) {
    for (name, value) in list.split(',').filter_map(|item| item.split_once('=')) {
        match name {
            "select" | "nodes" => size.nodes = count_nodes(value),
            "walltime" => size.length = clock(value, &[1, 60, 3600, 86_400]).map(Duration::from_secs),
            "place" => size.is_exclusive = value.contains("excl"),
            _ => {}
        }
    }
    size.names_gpus |= list.contains("gpu");
}

/// The server's name, which follows the number, may be spelled in several ways.
fn number(id: &str) -> &str {
    id.split('.').next().unwrap_or(id)
}

/// Whether all that a command has complained of is that jobs have ended.
fn misses_only_jobs(said: &Said) -> bool {
    let is_about_a_job =
        |line: &str| ["Unknown Job Id", "Job has finished", "invalid state for job"].iter().any(|it| line.contains(it));
    said.is_success || (!said.stderr.trim().is_empty() && said.stderr.trim().lines().all(is_about_a_job))
}

fn ids_named(run: Run, name: &str) -> Result<Vec<String>, String> {
    let listing = run("qselect", &words(["-N", name]), b"")?.stdout_of("qselect")?;
    Ok(listing.split_whitespace().map(Into::into).collect())
}

/// `listing` is that of `qstat -f`, with its long lines joined.
fn standing(listing: &str, id: &str) -> Standing {
    let mut records = listing.split("Job Id: ").skip(1);
    let Some(record) = records.find(|record| record.split_whitespace().next().map(number) == Some(number(id))) else {
        return Standing::Over(None);
    };
    let field = |name: &str| record.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(" = "));
    match field("job_state").unwrap_or_default() {
        state @ ("C" | "F" | "X") => Standing::Over(Some(state.into())),
        "R" | "E" | "S" | "U" => Standing::Running { id: id.into() },
        _ => Standing::Queued { id: id.into(), reason: field("comment").unwrap_or_default().into() },
    }
}

impl BatchSystem for Pbs {
    fn programs(&self) -> &'static [&'static str] {
        &["qsub", "qstat", "qselect", "qdel"]
    }

    fn read_flags(&self, flags: &[String], _: &dyn Fn(&str) -> bool) -> Result<Size, String> {
        let mut size = Size { nodes: Some(1), ..Size::default() };
        let mut flags = flags.iter().map(String::as_str);
        while let Some(word) = flags.next() {
            let flag = word.strip_prefix('-').and_then(|rest| rest.split_at_checked(1));
            let (letter, attached) = flag.filter(|(letter, _)| *letter != "-").ok_or_else(|| no_script(word))?;
            if let Some((_, why)) = REFUSED.iter().find(|(refused, _)| *refused == letter) {
                return Err(format!("leave out -{letter}, since {why}"));
            } else if LONE_LETTERS.contains(letter) {
                size.is_exclusive |= letter == "n";
                continue;
            }
            let value = Some(attached).filter(|value| !value.is_empty()).or_else(|| flags.next());
            match (letter, value.ok_or_else(|| format!("{} needs a value", printable(word)))?) {
                ("l", list) => read_resources(list, &mut size),
                ("W", list) if list.contains("block=") => {
                    return Err("leave out -W block, since muster needs qsub's answer at once".into());
                }
                _ => {}
            }
        }
        Ok(size)
    }

    fn try_flags(&self, _: Run, _: &[String]) -> Result<(), String> {
        Ok(())
    }

    fn submit(&self, run: Run, Submission { name, flags, log, script, .. }: Submission) -> Result<String, String> {
        let mut arguments = words(["-N", name, "-r", "n", "-V", "-j", "oe", "-o"]);
        arguments.push(log.into());
        arguments.extend(flags.iter().map(Into::into));
        let answer = run("qsub", &arguments, script)?.stdout_of("qsub")?;
        let is_id = |line: &&str| number(line).parse::<u64>().is_ok() && !line.contains(' ');
        let id = answer.lines().map(str::trim).rfind(is_id);
        id.map(Into::into).ok_or_else(|| format!("qsub has printed no id: {}", printable(answer.trim())))
    }

    fn look_up(&self, run: Run, tickets: &[Ticket]) -> Result<Vec<Standing>, String> {
        let mut ids = Vec::new();
        for Ticket { name, id } in tickets {
            ids.push(if id.is_some() { id.clone() } else { ids_named(run, name)?.pop() });
        }
        let mut listing = String::new();
        if ids.iter().any(Option::is_some) {
            let said = run("qstat", &words(["-f"].into_iter().chain(ids.iter().flatten().map(String::as_str))), b"")?;
            if !misses_only_jobs(&said) {
                return Err(said.complaint("qstat"));
            }
            listing = said.stdout.replace("\n\t", "");
        }
        Ok(ids.iter().map(|id| id.as_ref().map_or(Standing::Over(None), |id| standing(&listing, id))).collect())
    }

    fn cancel(&self, run: Run, name: &str) -> Result<(), String> {
        let ids = ids_named(run, name)?;
        if ids.is_empty() {
            return Ok(());
        }
        let said = run("qdel", &words(ids.iter().map(String::as_str)), b"")?;
        if misses_only_jobs(&said) { Ok(()) } else { Err(said.complaint("qdel")) }
    }
}
