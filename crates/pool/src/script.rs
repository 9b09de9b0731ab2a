//! A submitted job's script: the text that is kept of it, and the `#SBATCH` lines that it must not have.

use crate::submission::{Submission, Work};
use muster_model::{EnvOverlay, Identity, Program, printable};
use muster_syntax::pool::{sbatch_line, sbatch_refusal};
use rustix::fs::Access;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

const PATH: &[u8] = b"\0script's path";
const TEXT: &[u8] = b"\0script";

/// How much of a file is searched for `#SBATCH` lines.
const HEAD: u64 = 64 << 10;
const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh"];

/// A `#!` file as it was at the submit.
#[derive(Clone, Debug)]
pub struct Script {
    original: PathBuf,
    text: Rc<[u8]>,
}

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

impl Submission {
    /// The file that a shepherd would find for the program's word, or else one that only lacks the right to run.
    fn find(&self, work: &Work, program: &Program, word: &OsStr, is_on_path: bool) -> Option<PathBuf> {
        let (start, variables) = (Path::new(self.folder()), self.variables());
        let folder = program.chdir.as_ref().map_or(start.into(), |asked| start.join(asked));
        let mut env = EnvOverlay::new(&variables);
        env.apply(work.queued.request.env.iter().chain(&program.env), &Identity::default());
        let path = env.get("PATH".as_ref()).filter(|_| is_on_path && !word.as_bytes().contains(&b'/'));
        let folders = path.into_iter().flat_map(std::env::split_paths).map(|entry| folder.join(entry));
        let word = Path::new(word).strip_prefix(".").unwrap_or(word.as_ref());
        let candidates: Vec<_> = folders.chain([folder.clone(), start.into()]).map(|it| it.join(word)).collect();
        let runnable = candidates.iter().find(|path| is_on_path && is_executable(path));
        runnable.or_else(|| candidates.iter().find(|path| path.is_file())).cloned()
    }

    /// Refuses a program, or the script of a shell, that has `#SBATCH` lines now.
    pub fn refuse_sbatch_lines(&self, work: &Work) -> Result<(), String> {
        for program in work.queued.request.apps.iter().map(|app| &app.program) {
            let words = program.argv_for(&Identity::default());
            let Some((name, arguments)) = words.split_first() else { continue };
            let is_shell = Path::new(name).file_name().is_some_and(|name| SHELLS.iter().any(|shell| name == *shell));
            let is_flag = |word: &&OsString| word.as_bytes().starts_with(b"-");
            let file = match arguments.iter().find(|word| !is_flag(word)).filter(|_| is_shell) {
                Some(script) => self.find(work, program, script, false),
                None => self.find(work, program, name, true),
            };
            if let Some(file) = file
                && let Some(line) = sbatch_line(&head(&file))
            {
                return Err(sbatch_refusal(file, line).to_string());
            }
        }
        Ok(())
    }

    /// Adds the text of the `#!` file that `--script` names, if it names one.
    pub fn keep_script(&mut self, work: &Work) -> Result<(), String> {
        self.refuse_sbatch_lines(work)?;
        let program = &work.queued.request.apps[0].program;
        let name = program.argv.first().filter(|_| work.queued.notes.is_script && work.queued.notes.commands.is_none());
        let found = name.and_then(|name| self.find(work, program, &name.render(&Identity::default()), true));
        if let Some(path) = found.filter(|path| is_executable(path) && head(path).starts_with(b"#!")) {
            let text = fs::read(&path).map_err(|error| format!("cannot read '{}': {error}", printable(&path)))?;
            self.files.push((PATH.into(), path.as_os_str().as_bytes().into()));
            self.files.push((TEXT.into(), text.into()));
        }
        Ok(())
    }

    pub fn script(&self) -> Option<Script> {
        Some(Script { original: OsStr::from_bytes(self.kept(PATH)?).into(), text: self.kept(TEXT)?.clone() })
    }
}

impl Script {
    /// The original while it is unchanged, since a script may look for files beside itself. Otherwise a copy with the
    /// same name, which is made in `folder`.
    pub fn file_to_run(&self, folder: &Path) -> Result<PathBuf, String> {
        let is_same = |path: &Path| is_executable(path) && fs::read(path).is_ok_and(|text| *text == *self.text);
        if is_same(&self.original) {
            return Ok(self.original.clone());
        }
        let copy = folder.join(self.original.file_name().unwrap_or_default());
        if !is_same(&copy) {
            self.write(folder, &copy)
                .map_err(|error| format!("cannot write the copy of its script to '{}': {error}", printable(&copy)))?;
        }
        Ok(copy)
    }

    pub fn original(&self) -> &Path {
        &self.original
    }

    fn write(&self, folder: &Path, copy: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let _ = fs::remove_file(copy);
        let mut file = File::options().write(true).create_new(true).mode(0o700).open(copy)?;
        file.write_all(&self.text).and_then(|()| file.sync_data())
    }
}
