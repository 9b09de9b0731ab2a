//! Which files `--bcast`, `--send-libs` and `--preload-files` send.

use crate::error::Error;
use muster_fabric::StagedFile;
use muster_message::Staged;
use muster_model::{Plan, Remote, printable, status};
use muster_node::program::{Executable, Search};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Every host has its own copy of what lies here, which fits the rest of its system.
const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

/// The plan's programs as this machine finds them, by the names written for them.
pub fn find_programs(plan: &Plan) -> Result<BTreeMap<OsString, Executable>, Error> {
    let (path, mut found) = (std::env::var_os("PATH"), BTreeMap::new());
    for (who, _) in plan.ranks() {
        let program = &plan.programs[who.app.index()];
        if let std::collections::btree_map::Entry::Vacant(entry) = found.entry(program.argv[0].render(&who)) {
            let folder = program.chdir.as_deref().map_or(Path::new("."), Path::new);
            let search = Search { first: &program.search_path, path: path.as_deref(), folders: [folder, ".".as_ref()] };
            let executable = Executable::find(entry.key(), search);
            entry.insert(executable.map_err(|refusal| Error::new(refusal.status, refusal.message))?);
        }
    }
    Ok(found)
}

/// The files to send, each once, and what each is for.
pub fn gather(plan: &Plan, remote: &Remote) -> Result<(Vec<StagedFile>, Staged), Error> {
    let (mut staged_files, mut staged) = (Vec::<StagedFile>::new(), Staged::default());
    let mut add = |path: &Path, is_code| {
        let staged_file = StagedFile::open(path, is_code);
        let staged_file =
            staged_file.map_err(|error| Error::refused(format!("cannot send '{}': {error}", printable(path))))?;
        let copy = staged_file.info.path();
        if !staged_files.iter().any(|earlier| earlier.info == staged_file.info) {
            staged_files.push(staged_file);
        }
        Ok::<_, Error>(copy)
    };
    if remote.preload_binary {
        let mut libraries = Vec::new();
        for (name, executable) in find_programs(plan)? {
            staged.programs.push((name, add(&executable.path, true)?));
            if remote.preload_libraries && !executable.needed.is_empty() {
                libraries
                    .extend(libraries_of(&executable.path).map_err(|problem| Error::new(status::CANNOT_RUN, problem))?);
            }
        }
        libraries.retain(|library| !SYSTEM_FOLDERS.iter().any(|folder| library.starts_with(folder)));
        libraries.sort();
        libraries.dedup();
        staged.libraries = libraries.iter().map(|library| add(library, true)).collect::<Result<_, _>>()?;
    }
    let mut names = BTreeMap::new();
    for file in &remote.preload_files {
        if let Some(other) = names.insert(Path::new(file).file_name(), file).filter(|&other| other != file) {
            let (other, file) = (printable(other), printable(file));
            return Err(Error::refused(format!(
                "--preload-files: '{other}' and '{file}' would get one name; rename one"
            )));
        }
        staged.files.push(add(file.as_ref(), false)?);
    }
    Ok((staged_files, staged))
}

/// All that the loader would load for the program.
pub fn libraries_of(program: &Path) -> Result<Vec<PathBuf>, String> {
    let listing = Command::new("ldd").arg(program).stdin(Stdio::null()).output();
    let listing = listing.map_err(|error| format!("cannot run ldd to list a program's libraries: {error}"))?;
    let library = |line: &str| match line.trim().split_once(" => ")? {
        (name, "not found") => Some(Err(format!(
            "'{}' needs {name}, which is not found; add its folder to LD_LIBRARY_PATH",
            printable(program)
        ))),
        (_, place) => Some(Ok(place.rsplit_once(" (")?.0.into())),
    };
    String::from_utf8_lossy(&listing.stdout).lines().filter_map(library).collect()
}
