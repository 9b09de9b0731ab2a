//! Asking a batch system for allocations, looking after them, and cancelling them. The caller runs the commands.
//!
//! An allocation goes by a name that no other job has. So one can be found and cancelled even if the answer to its
//! submission was lost.

mod pbs;
mod slurm;

pub use pbs::Pbs;
pub use slurm::Slurm;

use muster_model::printable;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

/// No message of a batch system's is kept at a greater length.
const LONGEST_COMPLAINT: usize = 500;

/// What the flags of a submit command say about each allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// The most nodes, if that follows from the flags.
    pub nodes: Option<u32>,
    pub length: Option<Duration>,
    pub names_gpus: bool,
    /// No other job gets a part of its nodes.
    pub is_exclusive: bool,
}

/// What a command has printed.
#[derive(Clone, Debug, Default)]
pub struct Said {
    pub is_success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Said {
    /// As one line.
    fn complaint(&self, program: &str) -> String {
        let text = if self.stderr.trim().is_empty() { &self.stdout } else { &self.stderr };
        let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let text: String = lines.join("; ").chars().take(LONGEST_COMPLAINT).collect();
        if text.starts_with(program) { printable(text) } else { format!("{program} has failed: {}", printable(text)) }
    }

    fn stdout_of(self, program: &str) -> Result<String, String> {
        if self.is_success { Ok(self.stdout) } else { Err(self.complaint(program)) }
    }
}

/// Runs a program with these arguments and this input.
pub type Run<'a> = &'a dyn Fn(&str, &[OsString], &[u8]) -> Result<Said, String>;

/// One allocation to ask for.
#[derive(Clone, Copy, Debug)]
pub struct Submission<'a> {
    pub name: &'a str,
    /// The user's.
    pub flags: &'a [String],
    /// Nodes that are of no use, since the pool has them already. Only Slurm can be told so.
    pub avoided: &'a [String],
    /// For both streams.
    pub log: &'a Path,
    pub script: &'a [u8],
}

/// An allocation that has been asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub name: String,
    /// The batch system's, if it is known.
    pub id: Option<String>,
}

/// What a batch system says of an allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Queued {
        id: String,
        reason: String,
    },
    Running {
        id: String,
    },
    /// With its last state, if that is still known.
    Over(Option<String>),
}

/// A batch system's commands.
pub trait BatchSystem: Sync {
    /// Those that must be on the path.
    fn programs(&self) -> &'static [&'static str];

    /// Refuses the flags, and the variables that stand for flags, with which an allocation could not be looked after.
    fn read_flags(&self, flags: &[String], is_set: &dyn Fn(&str) -> bool) -> Result<Size, String>;

    /// Has the batch system judge the flags, if it can do that without queueing anything.
    fn try_flags(&self, run: Run, flags: &[String]) -> Result<(), String>;

    /// Gives the id. After an error, the allocation may have been queued all the same.
    fn submit(&self, run: Run, submission: Submission) -> Result<String, String>;

    /// Gives one answer for each ticket.
    fn look_up(&self, run: Run, tickets: &[Ticket]) -> Result<Vec<Standing>, String>;

    /// Succeeds too if there is no such allocation.
    fn cancel(&self, run: Run, name: &str) -> Result<(), String>;
}

fn words<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<OsString> {
    words.into_iter().map(Into::into).collect()
}

/// Adds up `A:B:C`, where the last part counts in `units[0]` seconds.
fn clock(text: &str, units: &[u64]) -> Option<u64> {
    let parts: Vec<_> = text.rsplit(':').collect();
    let seconds = parts.iter().zip(units).map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit));
    seconds.sum::<Option<u64>>().filter(|_| parts.len() <= units.len())
}

fn no_script(word: &str) -> String {
    format!("'{}' is no flag; muster writes the script itself, so give only flags", printable(word))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn read(system: &dyn BatchSystem, line: &str) -> Result<Size, String> {
        system.read_flags(&Vec::from_iter(line.split_whitespace().map(Into::into)), &|_| false)
    }

    fn size(system: &dyn BatchSystem, line: &str) -> (Option<u32>, Option<u64>) {
        let size = read(system, line).unwrap();
        (size.nodes, size.length.map(|length| length.as_secs()))
    }

    fn answering(
        is_success: bool,
        stdout: &str,
        stderr: &str,
    ) -> impl Fn(&str, &[OsString], &[u8]) -> Result<Said, String> {
        move |_, _, _| Ok(Said { is_success, stdout: stdout.into(), stderr: stderr.into() })
    }

    fn tickets(ids: &[&str]) -> Vec<Ticket> {
        ids.iter().map(|id| Ticket { name: format!("job-{id}"), id: Some(id.to_string()) }).collect()
    }

    #[test]
    fn the_flags_give_the_size() {
        assert_eq!(size(&Slurm, "-N1 --exclusive -t 10"), (Some(1), Some(600)));
        assert_eq!(size(&Slurm, "--nodes 2-4 --time=1-2 -p long"), (Some(4), Some(93_600)));
        assert_eq!(size(&Slurm, "-n 64 -t0:61"), (None, Some(120)));
        assert_eq!(size(&Slurm, "-t 1-0:1:0 -t UNLIMITED -A -N"), (Some(1), None));
        assert_eq!(size(&Pbs, "-q work -l select=2:ncpus=8+mem=1gb,walltime=1:00:30"), (Some(3), Some(3630)));
        assert_eq!(size(&Pbs, "-lnodes=4:ppn=8 -V -l walltime=90"), (Some(4), Some(90)));
        assert!(
            read(&Slurm, "--gres=gpu:1").unwrap().names_gpus && read(&Pbs, "-l select=1:ngpus=2").unwrap().names_gpus
        );
    }

    #[test]
    fn flags_that_would_lose_track_of_an_allocation_are_refused() {
        for line in [
            "job.sh",
            "--exclusive job.sh",
            "-N1 job.sh",
            "-a 1-9",
            "--wrap=x",
            "-Jx",
            "--job-n x",
            "-HW",
            "-M b",
            "-t",
        ] {
            assert!(read(&Slurm, line).is_err(), "{line}");
        }
        for line in ["job.sh", "-V job.sh", "-N x", "-J 1-9", "-I", "-W block=true"] {
            assert!(read(&Pbs, line).is_err(), "{line}");
        }
        assert!(Slurm.read_flags(&[], &|name| name == "SBATCH_ARRAY_INX").unwrap_err().contains("SBATCH_ARRAY_INX"));
    }

    #[test]
    fn slurm_is_kept_from_the_pools_own_nodes_unless_the_flags_settle_that() {
        let last_word = |line: &str| {
            let seen = std::cell::RefCell::new(OsString::new());
            let sbatch = |_: &str, arguments: &[OsString], _: &[u8]| {
                seen.replace(arguments[arguments.len() - 1].clone());
                answering(true, "a word from the site\n12;cluster\n", "")("", &[], b"")
            };
            let flags = Vec::from_iter(line.split(' ').map(Into::into));
            let avoided = ["n1".into(), "n2".into()];
            let submission =
                Submission { name: "a", flags: &flags, avoided: &avoided, log: "/log".as_ref(), script: b"" };
            assert_eq!(Slurm.submit(&sbatch, submission).as_deref(), Ok("12"));
            seen.into_inner()
        };
        assert_eq!(["-N1", "-x n9"].map(last_word), ["--exclude=n[1-2]", "--exclude=n9,n[1-2]"]);
        assert_eq!(["--exclusive", "-wn1", "-x./bad"].map(last_word), ["--exclusive", "-wn1", "-x./bad"]);
    }

    #[test]
    fn a_listing_gives_each_allocations_standing() {
        let expected = |state: &str| {
            [
                Standing::Queued { id: "1".into(), reason: "no | room".into() },
                Standing::Running { id: "2".into() },
                Standing::Over(Some(state.into())),
                Standing::Over(None),
            ]
        };
        let all = tickets(&["1", "2", "3", "4"]);
        let squeue = answering(true, "job-2|2|COMPLETING|None\njob-3|3|TIMEOUT|x\njob-1|1|PENDING|no | room\n", "");
        assert_eq!(Slurm.look_up(&squeue, &all).unwrap(), expected("TIMEOUT"));
        let listing = "Job Id: 1\n    job_state = Q\n    comment = no | ro\n\tom\n\nJob Id: 2.head\n    job_state = R\n\nJob Id: 3\n    job_state = C\n";
        assert_eq!(Pbs.look_up(&answering(false, listing, "qstat: Unknown Job Id 4\n"), &all).unwrap(), expected("C"));
    }

    #[test]
    fn a_batch_system_that_does_not_answer_has_ended_no_allocation() {
        let down = answering(false, "", "cannot connect to server\n");
        for system in [&Slurm as &dyn BatchSystem, &Pbs] {
            assert!(system.look_up(&down, &tickets(&["1"])).unwrap_err().contains("cannot connect"));
            assert!(system.cancel(&down, "job-1").is_err());
        }
    }

    proptest! {
        #[test]
        fn any_flags_are_read_or_refused(line in "((-[Nntl]?|--time=|select=|walltime=|[0-9]{1,11}|[:+,é-]) ?){0,8}") {
            for system in [&Slurm as &dyn BatchSystem, &Pbs] {
                prop_assert!(read(system, &line).ok().is_none_or(|size| size.nodes != Some(0)));
            }
        }
    }
}
