//! Looks behind commands such as `env`, `taskset` and `sh -c` for the programs that they run.

use super::{Executable, Search, python};
use std::ffi::OsString;
use std::path::Path;

const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"];
/// After these, the variables and the programs' files are no longer those that muster sees.
const CHANGING_COMMANDS: [&str; 9] = [".", "source", "eval", "cd", "module", "ml", "conda", "micromamba", "spack"];
/// A longer command is not looked through.
const MAX_WORDS: usize = 32;

/// The program and all those that its arguments name. `None` if it may set a variable that starts with one of
/// `watched`, or run what cannot be seen.
pub fn see_through(
    program: &Executable,
    arguments: &[OsString],
    search: Search,
    watched: &[&str],
) -> Option<Vec<Executable>> {
    // Python code seldom changes PATH and the like before it loads MPI, and often mentions them.
    let names_a_setting = |code: &str| watched.iter().any(|start| start.ends_with('_') && code.contains(start));
    let mut programs = vec![program.clone()];
    if program.is_opaque_script() {
        return None;
    } else if program.links_mpi() {
        return Some(programs);
    } else if let Some(code) = python::main_code(program, arguments, search.folders[0]) {
        return (!names_a_setting(&code)).then_some(programs);
    }

    let text = arguments.join(" ".as_ref()).to_string_lossy().into_owned();
    let is_separator = |letter: char| letter.is_whitespace() || ";&|()<>'\"`".contains(letter);
    let words: Vec<_> = text.split(is_separator).filter(|word| !word.is_empty()).collect();
    if words.len() > MAX_WORDS || reads_shell_code(&program.path, words.first()) {
        return None;
    }
    for (at, &word) in words.iter().enumerate() {
        let is_setting = word.contains('=') && watched.iter().any(|start| word.contains(start));
        if is_setting || CHANGING_COMMANDS.contains(&word) || reads_shell_code(word.as_ref(), words.get(at + 1)) {
            return None;
        }
        let may_be_program = !word.starts_with('-') && !word.contains(['$', '=']) && word.parse::<f64>().is_err();
        if may_be_program && let Ok(found) = Executable::find(word.as_ref(), search) {
            let rest: Vec<_> = words[at + 1..].iter().map(OsString::from).collect();
            let code = python::main_code(&found, &rest, search.folders[0]);
            if found.is_opaque_script() || code.is_some_and(|code| names_a_setting(&code) || names_a_setting(&text)) {
                return None;
            }
            programs.push(found);
        }
    }
    Some(programs)
}

/// Whether the program is a shell that takes commands from anywhere but its next argument.
fn reads_shell_code(program: &Path, next: Option<&&str>) -> bool {
    let letters = next.and_then(|option| option.strip_prefix('-')).unwrap_or_default();
    let takes_argument = letters.contains('c') && letters.chars().all(|letter| "ceux".contains(letter));
    SHELLS.iter().any(|shell| program.ends_with(shell)) && !takes_argument
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(command: &[&str]) -> Option<usize> {
        let search = Search { first: &[], path: None, folders: ["/".as_ref(); 2] };
        let program = Executable::find(command[0].as_ref(), search).unwrap();
        let arguments: Vec<_> = command[1..].iter().map(OsString::from).collect();
        Some(see_through(&program, &arguments, search, &["UCX_", "PATH"])?.len())
    }

    #[test]
    fn a_command_that_may_set_a_parameter_is_not_seen_through() {
        assert_eq!(seen(&["env", "A=1", "sh", "-ec", "true; echo $UCX_TLS"]), Some(4));
        assert_eq!(seen(&["env", "UCX_TLS=tcp", "true"]), None);
        assert_eq!(seen(&["sh", "-c", "export PATH=/opt/bin;true"]), None);
        assert_eq!(seen(&["sh", "-c", ". ./setup && true"]), None);
        assert_eq!(seen(&["env", "sh", "job"]), None);
        assert_eq!(seen(&["sh", "-lc", "true"]), None);
    }
}
