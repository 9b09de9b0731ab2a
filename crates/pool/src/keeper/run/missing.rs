//! Tells from a rank's failure that its node lacks the program or a library, where muster's own start cannot see that.
//!
//! The job is then run again elsewhere, so this takes only commands of which nothing else can have run.

use muster_message::{Ending, Exit};
use muster_model::{printable, status};
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

/// A program that ends later has found itself, and passes on the status of another.
const LONGEST_SEARCH: Duration = Duration::from_secs(2);
const LOADERS_WORDS: &str = ": error while loading shared libraries: ";

/// The program of a shell's line that runs one program and nothing else.
fn only_program(line: &str) -> Option<&str> {
    let without_redirections = line.replace(">&", ">");
    if without_redirections.contains([';', '&', '|', '(', '`', '\n']) {
        return None;
    }
    let program = line.split_whitespace().find(|word| !word.contains('=') && *word != "exec")?;
    (!["exit", "return", "eval", "source", "."].contains(&program)).then_some(program)
}

/// What is missing on the node of the rank with these arguments. `first_words` begin the job's log.
pub fn explain(ending: &Ending, argv: &[OsString], first_words: &[u8]) -> Option<String> {
    if ending.exit != Exit::Code(status::NOT_FOUND) || ending.usage.wall > LONGEST_SEARCH {
        return None;
    }
    let name = Path::new(argv.first()?).file_name()?.to_str()?;
    if let ("sh" | "bash", [_, flag, line, ..]) = (name, argv)
        && flag == "-c"
    {
        let program = printable(only_program(line.to_str()?)?);
        return Some(format!("the shell cannot run '{program}', which has ended at once with status 127"));
    }
    let first_words = String::from_utf8_lossy(first_words);
    let (speaker, problem) = first_words.lines().next()?.split_once(LOADERS_WORDS)?;
    speaker.ends_with(name).then(|| format!("cannot load '{}': {}", printable(&argv[0]), printable(problem)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_message::{Phase, Proc, Usage};

    fn is_missing(code: u8, seconds: u64, argv: &[&str], first_words: &str) -> bool {
        let ending = Ending {
            proc: Proc::default(),
            pid: 7,
            exit: Exit::Code(code),
            phase: Phase::Unconnected,
            links_mpi: false,
            was_stopped: false,
            usage: Usage { wall: Duration::from_secs(seconds), ..Usage::default() },
        };
        explain(&ending, &Vec::from_iter(argv.iter().map(Into::into)), first_words.as_bytes()).is_some()
    }

    #[test]
    fn only_a_command_that_has_done_nothing_is_the_nodes_fault() {
        let line = |line| is_missing(127, 0, &["/bin/sh", "-c", line], "");
        assert!(["/opt/solve 1", "N=2 solve $N >out 2>&1", "exec solve"].into_iter().all(line));
        assert!(
            !["prepare; solve", "prepare && solve", "solve $(prepare)", "exit 127", ". ./env"].into_iter().any(line)
        );
        assert!(!is_missing(1, 0, &["sh", "-c", "solve"], "") && !is_missing(127, 9, &["sh", "-c", "solve"], ""));

        let words = "./solve: error while loading shared libraries: libm.so: cannot open shared object file\n";
        assert!(is_missing(127, 0, &["./solve"], words) && !is_missing(127, 0, &["./script"], words));
    }
}
