//! A submitted job's script as a file: keeping its text, finding `#SBATCH` lines, and choosing what runs.

use muster_model::{EnvOverlay, Identity, JobSpec, Program, SbatchLine, Script, printable};
use rustix::fs::Access;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// How much of a file is searched for `#SBATCH` lines.
const HEAD: u64 = 64 << 10;
const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh"];

fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    // Opening a named pipe could take for ever.
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(HEAD).read_to_end(&mut head));
    }
    head
}

/// The file that a shepherd would find for the program's word, or else one that only lacks the right to run.
fn find(spec: &JobSpec, program: &Program, word: &OsStr, is_on_path: bool) -> Option<PathBuf> {
    let start = &spec.folder;
    let folder = program.chdir.as_ref().map_or(start.clone(), |asked| start.join(asked));
    let mut env = EnvOverlay::new(&spec.environment);
    env.apply(spec.request.env.iter().chain(&program.env), &Identity::default());
    let path = env.get("PATH".as_ref()).filter(|_| is_on_path && !word.as_bytes().contains(&b'/'));
    let folders = path.into_iter().flat_map(std::env::split_paths).map(|entry| folder.join(entry));
    let word = Path::new(word).strip_prefix(".").unwrap_or(word.as_ref());
    let candidates: Vec<_> = folders.chain([folder.clone(), start.clone()]).map(|it| it.join(word)).collect();
    let runnable = candidates.iter().find(|path| is_on_path && is_executable(path));
    runnable.or_else(|| candidates.iter().find(|path| path.is_file())).cloned()
}

/// The file of a program, or of the script of a shell, if that has `#SBATCH` lines now.
pub fn with_sbatch_lines(spec: &JobSpec) -> Option<(PathBuf, SbatchLine)> {
    spec.request.apps.iter().map(|app| &app.program).find_map(|program| {
        let words = program.argv_for(&Identity::default());
        let (name, arguments) = words.split_first()?;
        let is_shell = Path::new(name).file_name().is_some_and(|name| SHELLS.iter().any(|shell| name == *shell));
        let is_flag = |word: &&OsString| word.as_bytes().starts_with(b"-");
        let file = match arguments.iter().find(|word| !is_flag(word)).filter(|_| is_shell) {
            Some(script) => find(spec, program, script, false),
            None => find(spec, program, name, true),
        }?;
        SbatchLine::find(&file, &head(&file)).map(|line| (file, line))
    })
}

pub fn refuse_sbatch_lines(spec: &JobSpec) -> Result<(), String> {
    with_sbatch_lines(spec).map_or(Ok(()), |(_, line)| Err(format!("{line}; {}", SbatchLine::HELP)))
}

/// Adds the text of the `#!` file that `--script` names, if it names one.
pub fn keep(spec: &mut JobSpec) -> Result<(), String> {
    let program = &spec.request.apps[0].program;
    let name = program.argv.first().filter(|_| spec.is_script && !spec.runs_commands());
    let found = name.and_then(|name| find(spec, program, &name.render(&Identity::default()), true));
    if let Some(path) = found.filter(|path| is_executable(path) && head(path).starts_with(b"#!")) {
        let text = fs::read(&path).map_err(|error| format!("cannot read '{}': {error}", printable(&path)))?;
        spec.script = Some(Script { path, text: OsString::from_vec(text) });
    }
    Ok(())
}

/// The original while it is unchanged, since a script may look for files beside itself. Otherwise a copy with the same
/// name, which is made in `folder`.
pub fn file_to_run(script: &Script, folder: &Path) -> Result<PathBuf, String> {
    let is_same = |path: &Path| is_executable(path) && fs::read(path).is_ok_and(|text| text == script.text.as_bytes());
    // A batch script has a bare name, and no original.
    if script.path.is_absolute() && is_same(&script.path) {
        return Ok(script.path.clone());
    }
    let copy = folder.join(script.path.file_name().unwrap_or_default());
    if !is_same(&copy) {
        write_copy(script, folder, &copy)
            .map_err(|error| format!("cannot write the copy of its script to '{}': {error}", printable(&copy)))?;
    }
    Ok(copy)
}

fn write_copy(script: &Script, folder: &Path, copy: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let _ = fs::remove_file(copy);
    let mut file = File::options().write(true).create_new(true).mode(0o700).open(copy)?;
    file.write_all(script.text.as_bytes())?;
    file.sync_data()?;
    // A shepherd that was forked just now may still have the file open for writing, and then it could not be run.
    if file.lock().is_ok() {
        drop(file);
        File::open(copy)?.lock_shared()?;
    }
    Ok(())
}
