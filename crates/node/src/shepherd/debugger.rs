//! The command that runs a rank under gdb or pdb, for `muster debug`.

use crate::program::{Executable, Search};
use muster_message::StartRefusal;
use muster_model::{Debugger, printable, status};
use std::ffi::OsString;
use std::path::Path;

fn is_python(program: &Path) -> bool {
    program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
}

fn refusal(message: String) -> StartRefusal {
    StartRefusal { status: status::REFUSED, message }
}

/// The first word is the full path of the file to run.
pub fn command(
    chosen: Option<Debugger>,
    program: &Executable,
    arguments: &[OsString],
    search: Search,
) -> Result<Vec<OsString>, StartRefusal> {
    let find = |name: &str| Executable::find(name.as_ref(), search).map(|found| OsString::from(found.path));
    let mut words = vec![OsString::from(&program.path)];
    words.extend_from_slice(arguments);
    let is_script = program.interpreter.is_some() || program.needs_shell;
    if let Some(python) = program.interpreter.as_ref().filter(|interpreter| is_python(interpreter)) {
        words.insert(0, if python.is_absolute() { python.into() } else { find(&python.to_string_lossy())? });
    } else if is_script && (chosen == Some(Debugger::Pdb) || program.path.extension().is_some_and(|it| it == "py")) {
        words.insert(0, find("python3")?);
    } else if is_script {
        let name = printable(&program.path);
        return Err(refusal(format!("'{name}' is a script, which gdb cannot run; name the program that it starts")));
    }
    let runs_python = is_python(words[0].as_ref());
    match chosen.unwrap_or(if runs_python { Debugger::Pdb } else { Debugger::Gdb }) {
        Debugger::Gdb => {
            words.splice(
                ..0,
                [find("gdb")?]
                    .into_iter()
                    .chain(["-q", "-return-child-result", "-ex", "start", "--args"].map(Into::into)),
            );
            Ok(words)
        }
        Debugger::Pdb if runs_python => under_pdb(words),
        Debugger::Pdb => Err(refusal(format!("'{}' is not Python, so pdb cannot run it", printable(&words[0])))),
    }
}

/// pdb comes after the interpreter's own options, and takes a script or `-m MODULE`.
fn under_pdb(mut words: Vec<OsString>) -> Result<Vec<OsString>, StartRefusal> {
    let mut at = 1;
    loop {
        match words.get(at).map(|word| word.as_encoded_bytes()) {
            None | Some(b"-c" | b"-") => return Err(refusal("pdb needs a script or a module to run".into())),
            Some(b"-W" | b"-X") => at += 2,
            Some(word) if word.starts_with(b"-") && word != b"-m" => at += 1,
            Some(_) => break,
        }
    }
    words.splice(at..at, ["-m".into(), "pdb".into()]);
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pdb_comes_between_the_interpreters_options_and_the_script() {
        let line = |text: &str| Some(under_pdb(text.split(' ').map(Into::into).collect()).ok()?.join(" ".as_ref()));
        assert_eq!(line("python -u -X dev run.py -c").unwrap(), "python -u -X dev -m pdb run.py -c");
        assert_eq!(line("python -m train").unwrap(), "python -m pdb -m train");
        assert_eq!([line("python -c pass"), line("python -u")], [None, None]);
    }
}
