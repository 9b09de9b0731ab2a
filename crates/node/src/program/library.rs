//! Which MPI library a program will load, as far as its files tell.

use super::{Executable, Search, is_mpi_library, python};
use muster_wireup::Family;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

/// The search gives up after this many libraries.
const MAX_LIBRARIES: usize = 64;

/// Gives the value that a variable has for the rank.
pub type VariableLookup<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// The MPI library of a program.
#[derive(Debug, Default, PartialEq)]
pub struct Library {
    /// `None` unless it is certain, since a rank that is denied its own protocol would run alone.
    pub family: Option<Family>,
    /// The files that the loader may take for it.
    pub files: Vec<PathBuf>,
}

impl Library {
    /// That which the program links, itself or through other libraries.
    pub fn linked_by(program: &Executable, env: VariableLookup) -> Self {
        let mut walk = Walk { program, env, seen: BTreeSet::new(), system_folders: None, signs: Signs::default() };
        walk.follow(program);
        let Signs { files, has_mpich, has_open_mpi, has_pmi, has_pmix, is_incomplete } = walk.signs;
        let family = match (has_mpich, has_open_mpi) {
            _ if is_incomplete || is_redirected(env) => None,
            (true, false) if !has_pmix => Some(Family::Mpich),
            (false, true) if !has_pmi => Some(Family::OpenMpi),
            _ => None,
        };
        Self { family, files }
    }

    /// As [`linked_by`](Self::linked_by), or else that of mpi4py, for a Python program that imports it.
    pub fn loaded_by(program: &Executable, arguments: &[OsString], search: Search, env: VariableLookup) -> Self {
        let modules = python::mpi4py_modules(program, arguments, search, env);
        let mut libraries = modules.into_iter().map(|module| Self::linked_by(&Executable::inspect(module), env));
        let Some(mut library) = libraries.next() else { return Self::linked_by(program, env) };
        for other in libraries {
            library.family = library.family.filter(|_| other.family == library.family);
            library.files.extend(other.files);
        }
        library
    }
}

/// Whether the program, or any library that it links besides MPI's, may need to know every rank's node. A wrapper or an
/// interpreter may.
pub fn may_locate_ranks(program: &Executable, env: VariableLookup) -> bool {
    let mut walk = Walk { program, env, seen: BTreeSet::new(), system_folders: None, signs: Signs::default() };
    let mut unread = vec![program.clone()];
    let mut links_mpi = false;
    while let Some(file) = unread.pop() {
        if !file.locates_no_rank {
            return true;
        }
        links_mpi |= file.links_mpi();
        for name in file.needed.iter().filter(|name| !is_mpi_library(name) && !is_of_the_system(name)) {
            if walk.seen.insert(name.clone()) {
                let found = walk.find(name, &file);
                if found.is_empty() {
                    return true;
                }
                unread.extend(found.into_iter().map(Executable::inspect));
            }
        }
    }
    !links_mpi
}

/// The family of a running process, by its memory map. As for a program's file, it is named only when it is certain.
pub fn family_of_loaded(mappings: &str) -> Option<Family> {
    let has = |start: &str| {
        mappings.lines().filter_map(|line| line.rsplit_once('/')).any(|(_, name)| name.starts_with(start))
    };
    let has_mpich = has("libmpi.so.12") || has("libmpich");
    let has_open_mpi = has("libopen-pal") && has("libmpi");
    match (has_mpich, has_open_mpi) {
        (true, false) if !has("libpmix.") => Some(Family::Mpich),
        (false, true) if !has("libpmi.") && !has("libpmi2.") => Some(Family::OpenMpi),
        _ => None,
    }
}

/// Whether a variable puts another library in its place, or may make it speak another protocol.
fn is_redirected(env: VariableLookup) -> bool {
    let preloads = env("LD_PRELOAD").unwrap_or_default();
    let is_mpi = |path: &str| path.rsplit('/').next().is_some_and(|name| name.contains("mpi"));
    preloads.to_string_lossy().split([':', ' ']).any(is_mpi)
        || ["I_MPI_PMI", "I_MPI_PMI_LIBRARY"].into_iter().any(|name| env(name).is_some())
}

/// Libraries that most programs link, and that never lead to MPI.
pub fn is_of_the_system(file_name: &str) -> bool {
    const STEMS: [&str; 16] = [
        "libc",
        "libm",
        "libdl",
        "librt",
        "libpthread",
        "libutil",
        "libz",
        "libexpat",
        "libtinfo",
        "libselinux",
        "libgcc_s",
        "libstdc++",
        "libgfortran",
        "libquadmath",
        "libgomp",
        "libmvec",
    ];
    file_name.starts_with("ld-") || file_name.split_once(".so").is_some_and(|(stem, _)| STEMS.contains(&stem))
}

#[derive(Default)]
struct Signs {
    files: Vec<PathBuf>,
    has_mpich: bool,
    has_open_mpi: bool,
    has_pmi: bool,
    has_pmix: bool,
    /// A part of the MPI library was not found.
    is_incomplete: bool,
}

struct Walk<'a> {
    program: &'a Executable,
    env: VariableLookup<'a>,
    seen: BTreeSet<String>,
    system_folders: Option<Vec<PathBuf>>,
    signs: Signs,
}

impl Walk<'_> {
    /// Once a file links MPI, its other libraries are of no interest.
    fn follow(&mut self, file: &Executable) {
        let is_mpi = file.path.file_name().and_then(OsStr::to_str).is_some_and(is_mpi_library);
        for name in &file.needed {
            self.signs.has_mpich |= name == "libmpi.so.12" || name.starts_with("libmpich");
            self.signs.has_open_mpi |= name.starts_with("libopen-pal") && is_mpi;
            self.signs.has_pmi |= name.starts_with("libpmi.") || name.starts_with("libpmi2.");
            self.signs.has_pmix |= name.starts_with("libpmix.");
            let may_lead_to_mpi =
                !is_mpi && !file.links_mpi() && self.signs.files.is_empty() && !is_of_the_system(name);
            let is_wanted = is_mpi_library(name) || (may_lead_to_mpi && self.seen.len() < MAX_LIBRARIES);
            if !is_wanted || !self.seen.insert(name.clone()) {
                continue;
            }
            let found = self.find(name, file);
            if is_mpi_library(name) {
                self.signs.is_incomplete |= found.is_empty();
                self.signs.files.extend(found.iter().cloned());
            }
            for path in found {
                self.follow(&Executable::inspect(path));
            }
        }
    }

    /// Which of the user's folders the loader tries first depends on how the file was linked, so all of them count.
    fn find(&mut self, name: &str, user: &Executable) -> Vec<PathBuf> {
        let listed = (self.env)("LD_LIBRARY_PATH").unwrap_or_default();
        let own = user.run_path.iter().chain(&self.program.run_path).cloned().chain(std::env::split_paths(&listed));
        let candidates: BTreeSet<_> = own.map(|folder| folder.join(name)).collect();
        let mut found: Vec<_> = candidates.into_iter().filter(|path| path.is_file()).collect();
        if found.is_empty() {
            let folders = self.system_folders.get_or_insert_with(system_folders);
            found.extend(folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file()));
        }
        found
    }
}

/// The folders from which the loader's cache is made.
fn system_folders() -> Vec<PathBuf> {
    let lists = fs::read_dir("/etc/ld.so.conf.d").into_iter().flatten().flatten().map(|entry| entry.path());
    let mut folders = Vec::new();
    for list in lists.collect::<BTreeSet<_>>().iter().map(PathBuf::as_path).chain([Path::new("/etc/ld.so.conf")]) {
        let text = fs::read_to_string(list).unwrap_or_default();
        folders.extend(text.lines().map(str::trim).filter(|line| line.starts_with('/')).map(PathBuf::from));
    }
    folders.extend(["/usr/lib64", "/usr/lib"].map(PathBuf::from));
    folders
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The family of a program that names these libraries, each of which is an empty file beside it.
    fn family(needed: &[&str], variable: (&str, &str)) -> Option<Family> {
        let folder = tempfile::tempdir().unwrap();
        for name in needed.iter().filter(|name| !name.contains("absent")) {
            fs::write(folder.path().join(name), "").unwrap();
        }
        let needed = needed.iter().map(|name| name.to_string()).collect();
        let program = Executable { needed, run_path: vec![folder.path().into()], ..Executable::default() };
        Library::linked_by(&program, &|name| (name == variable.0).then(|| variable.1.into())).family
    }

    #[test]
    fn a_family_is_named_only_when_it_is_certain() {
        assert_eq!(family(&["libmpi.so.12", "libc.so.6"], ("LD_PRELOAD", "/mpi/libasan.so")), Some(Family::Mpich));
        assert_eq!(family(&["libmpi.so.12"], ("LD_PRELOAD", "libwi4mpi_MPICH_OMPI.so")), None);
        assert_eq!(family(&["libmpi.so.12"], ("I_MPI_PMI", "pmix")), None);
        assert_eq!(family(&["libmpich.so.12", "libpmix.so.2"], ("", "")), None);
        assert_eq!(family(&["libmpich_absent.so.12"], ("", "")), None);
        assert_eq!(family(&["libmpi.so.40"], ("", "")), None, "it does not link Open MPI's own parts");
    }
}
