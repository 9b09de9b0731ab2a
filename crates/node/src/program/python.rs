//! What a Python command runs, and which mpi4py it would import.

use super::library::VariableLookup;
use super::{Executable, Search};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

/// A larger file is not taken for a script.
const MAX_SCRIPT: u64 = 1 << 20;

pub fn is_python(program: &Path) -> bool {
    program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
}

/// The text of a script; empty for anything else.
pub fn read_script(path: &Path) -> String {
    let is_script = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SCRIPT);
    let bytes = if is_script { fs::read(path).unwrap_or_default() } else { Vec::new() };
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The code that the command starts with, if it is one of Python. `-m NAME` stands for an import of that module.
pub fn main_code(program: &Executable, arguments: &[OsString], folder: &Path) -> Option<String> {
    if program.interpreter.as_deref().is_some_and(is_python) {
        return Some(read_script(&program.path));
    } else if program.is_opaque_script() || !is_python(&program.path) {
        return None;
    }
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        match &*word.to_string_lossy() {
            "-c" => return Some(words.next()?.to_string_lossy().into_owned()),
            "-m" => {
                let import = format!("import {}\n", words.next()?.to_string_lossy());
                let script = words.find(|word| word.as_encoded_bytes().ends_with(b".py"));
                return Some(import + &script.map(|script| read_script(&folder.join(script))).unwrap_or_default());
            }
            "-W" | "-X" => _ = words.next(),
            option if option.starts_with('-') => {}
            _ => return Some(read_script(&folder.join(word))),
        }
    }
    Some(String::new())
}

fn imports_mpi4py(code: &str) -> bool {
    let is_import = |statement: &str| {
        let mut words = statement.split([' ', '\t', ',', '.']).filter(|word| !word.is_empty());
        match words.next() {
            Some("from") => words.next() == Some("mpi4py"),
            Some("import") => words.any(|word| word == "mpi4py"),
            _ => false,
        }
    };
    let lines = code.lines().filter_map(|line| line.split('#').next());
    lines.flat_map(|line| line.split(';')).any(is_import)
}

/// Every build of `mpi4py.MPI` that the command may load. There are none unless its own code imports mpi4py, since
/// it may otherwise be the wrapper of a program of any library.
pub fn mpi4py_modules(
    program: &Executable,
    arguments: &[OsString],
    search: Search,
    env: VariableLookup,
) -> Vec<PathBuf> {
    let code = main_code(program, arguments, search.folders[0]);
    if !code.is_some_and(|code| imports_mpi4py(&code)) || env("PYTHONHOME").is_some() {
        return Vec::new();
    }
    let python = match &program.interpreter {
        Some(name) => Executable::find(name.as_os_str(), Search { first: &[], ..search }).unwrap_or_default().path,
        None => program.path.clone(),
    };
    let Some(prefix) = python.parent().and_then(Path::parent) else { return Vec::new() };
    let own = modules_in(package_folders(prefix));
    if own.is_empty() {
        return own;
    }
    let users = env("PYTHONUSERBASE").map(PathBuf::from).or_else(|| Some(Path::new(&env("HOME")?).join(".local")));
    let prefixes = users.into_iter().chain([prefix.join("local")]);
    let listed = env("PYTHONPATH").unwrap_or_default();
    let listed = std::env::split_paths(&listed).map(|folder| search.folders[0].join(folder));
    [own, modules_in(prefixes.flat_map(|prefix| package_folders(&prefix)).chain(listed))].concat()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn package_folders(prefix: &Path) -> Vec<PathBuf> {
    let versions = ["lib", "lib64"].into_iter().flat_map(|lib| entries(&prefix.join(lib))).filter(|it| is_python(it));
    versions.flat_map(|version| ["site-packages", "dist-packages"].map(|name| version.join(name))).collect()
}

fn modules_in(folders: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let is_module = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        name.starts_with(b"MPI.") && name.ends_with(b".so")
    };
    folders.into_iter().flat_map(|folder| entries(&folder.join("mpi4py"))).filter(is_module).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_statement_counts_as_an_import() {
        for code in ["from mpi4py import MPI", "import os, mpi4py.MPI", "x = 1; from mpi4py.MPI import *\r\n"] {
            assert!(super::imports_mpi4py(code), "{code}");
        }
        for code in ["# import mpi4py", "import os # not mpi4py", "print('import mpi4py')", "import mpi4py_fft"] {
            assert!(!super::imports_mpi4py(code), "{code}");
        }
    }
}
