//! Which MPI library a program uses, and how it will be wired up.

use super::{Finding, Grade};
use crate::staging;
use muster_model::{Protocol, Settings, printable};
use muster_node::program::{Executable, Search, is_mpi_library};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Each with a text that its library holds. Intel MPI and MVAPICH descend from MPICH, so they come before it.
const FAMILIES: [(&str, &str, &[Protocol]); 4] = [
    ("Open MPI", "OMPI_MCA_", &[Protocol::Pmix]),
    ("Intel MPI", "Intel(R) MPI Library", &[Protocol::Pmi1]),
    ("MVAPICH", "MVAPICH", &[Protocol::Pmi1, Protocol::Pmi2]),
    ("MPICH", "MPICH", &[Protocol::Pmi1]),
];

pub fn examine(name: &OsStr, settings: &Settings) -> Vec<Finding> {
    let path = std::env::var_os("PATH");
    let search = Search { first: &[], path: path.as_deref(), folders: [".".as_ref(); 2] };
    let problem = |text| vec![Finding { grade: Grade::Problem, text, fix: None }];
    let executable = match Executable::find(name, search) {
        Ok(executable) => executable,
        Err(refusal) => return problem(refusal.message),
    };
    let is_python = executable.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"));
    let listed =
        if is_python { Ok(loaded_by_mpi4py(&executable.path)) } else { staging::libraries_of(&executable.path) };
    let libraries = match listed {
        Ok(libraries) => libraries,
        Err(text) => return problem(text),
    };
    // A family's Fortran and C++ bindings lie beside its main library, whose name is the shortest.
    let file_name = |library: &PathBuf| library.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut mpi: Vec<_> = libraries.iter().filter(|library| is_mpi_library(&file_name(library))).collect();
    mpi.sort_by_key(|library| file_name(library).len());
    let families: Vec<_> = mpi.iter().filter_map(|&library| Some((family_of(library)?, library))).collect();
    let Some(&((family, protocols), library)) = families.first() else {
        let what = if is_python { "it has no mpi4py" } else { "it loads no MPI library that muster knows" };
        return vec![Finding::ok(format!(
            "{what}; whatever it starts or loads later is offered --mpi={}",
            settings.mpi
        ))];
    };
    let mut findings = vec![Finding::ok(format!("it uses {family}, from {}", printable(library)))];
    if let Some(((other, _), library)) =
        families.iter().find(|((other, _), _)| (*other == "Open MPI") != (family == "Open MPI"))
    {
        let text = format!("it also loads {other}, from {}", printable(library));
        findings.push(Finding::with_fix(Grade::Problem, text, "build it and all its libraries with one MPI"));
    }
    findings.push(match protocols.iter().find(|&&protocol| settings.mpi.includes(protocol)) {
        Some(protocol) => Finding::ok(format!("it will be wired up with {protocol}")),
        None => Finding::with_fix(
            Grade::Problem,
            format!(
                "it speaks {}, but the setting 'mpi' is {}, so each rank would run alone",
                protocols[0], settings.mpi
            ),
            "use --mpi=auto; 'muster config' shows where the setting comes from",
        ),
    });
    findings
}

fn family_of(library: &Path) -> Option<(&'static str, &'static [Protocol])> {
    let content = std::fs::read(library).ok()?;
    let &(family, _, protocols) =
        FAMILIES.iter().find(|(_, mark, _)| memchr::memmem::find(&content, mark.as_bytes()).is_some())?;
    Some((family, protocols))
}

/// The files that the interpreter has mapped once it has imported mpi4py, without starting MPI.
fn loaded_by_mpi4py(python: &Path) -> Vec<PathBuf> {
    let script =
        "import mpi4py; mpi4py.rc.initialize = False; import mpi4py.MPI; print(open('/proc/self/maps').read())";
    let maps = Command::new(python).args(["-c", script]).stdin(Stdio::null()).output().map(|output| output.stdout);
    let maps = String::from_utf8_lossy(maps.as_deref().unwrap_or_default());
    let mut files: Vec<_> = maps.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..]))).collect();
    files.dedup();
    files
}
