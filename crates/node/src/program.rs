//! Finds a program's file, and reads what it links.

mod library;
mod python;
mod wrapper;

pub use library::Library;
pub(crate) use library::{family_of_loaded, may_locate_ranks};
pub use wrapper::see_through;

use muster_message::StartRefusal;
use muster_model::{printable, status};
use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_STRSZ, DT_STRTAB, FileHeader64, PT_LOAD};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, ReadRef};
use rustix::fs::Access;
use std::ffi::{OsStr, OsString};
use std::os::unix::{ffi::OsStrExt, fs::FileExt};
use std::path::{Path, PathBuf};
use std::{fs::File, io};

/// The ends of the names of MPI's calls that reach another world, in C's spelling and in Fortran's, and the call that
/// loads code which may make them.
const CONNECTING_CALLS: [&str; 6] = ["omm_spawn", "omm_accept", "omm_connect", "omm_join", "pen_port", "dlopen"];
/// Parts of the names of the calls that run another program or load further code.
const RUNNING_CALLS: [&str; 6] = ["exec", "spawn", "system", "popen", "dlopen", "dlmopen"];
/// Parts of the names of the calls for which a PMIx client must have been told every rank's node.
const LOCATING_CALLS: [&str; 4] = ["ist_graph_create", "IST_GRAPH_CREATE", "PMIx_", "pmix_"];
/// A longer table of symbols' names is not searched.
const MAX_NAMES: u64 = 1 << 20;

/// What the file of a program or a library tells of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Executable {
    pub path: PathBuf,
    /// Text with no `#!` line, which a shell would run as a script.
    pub needs_shell: bool,
    /// The program that its `#!` line names, through `env` or not.
    pub interpreter: Option<PathBuf>,
    /// Its symbols show that it makes no call that spawns, connects or accepts, and that it loads no further code.
    pub keeps_to_its_world: bool,
    /// Its symbols show that it runs no other program, and loads no further code.
    runs_nothing_else: bool,
    /// Its symbols show that it does not ask where other ranks are, and has no graph of ranks reordered.
    locates_no_rank: bool,
    /// It is built for another word size than muster.
    pub is_foreign: bool,
    /// The libraries that it names itself.
    pub needed: Vec<String>,
    /// Where it looks for them first.
    pub run_path: Vec<PathBuf>,
    /// Why a script cannot start, with the status for that.
    flaw: Option<(u8, String)>,
}

/// Where a program is looked for.
#[derive(Clone, Copy, Debug)]
pub struct Search<'a> {
    pub first: &'a [OsString],
    pub path: Option<&'a OsStr>,
    /// The rank's working folder, then the caller's.
    pub folders: [&'a Path; 2],
}

impl Search<'_> {
    /// A bare name is tried in the working folder last, as mpirun does.
    fn candidates(&self, name: &OsStr) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        if !name.as_bytes().contains(&b'/') {
            let path = std::env::split_paths(self.path.unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref()));
            folders.extend(self.first.iter().map(PathBuf::from).chain(path).map(|folder| self.folders[0].join(folder)));
        }
        let name = Path::new(name).strip_prefix(".").unwrap_or(name.as_ref());
        folders.iter().map(PathBuf::as_path).chain(self.folders).map(|folder| folder.join(name)).collect()
    }
}

impl Executable {
    pub fn find(name: &OsStr, search: Search) -> Result<Self, StartRefusal> {
        let is_bare = !name.as_bytes().contains(&b'/');
        let mut obstacle = None;
        for path in search.candidates(name) {
            let problem = match path.metadata() {
                Ok(found) if found.is_dir() => (!is_bare).then_some("it is a folder"),
                Ok(found) if found.is_file() && rustix::fs::access(&path, Access::EXEC_OK).is_ok() => {
                    let found = Self::inspect(path);
                    let Some((status, problem)) = found.flaw else { return Ok(found) };
                    return Err(StartRefusal {
                        status,
                        message: format!("cannot run '{}': {problem}", printable(name)),
                    });
                }
                Ok(_) => Some("it is not executable; 'chmod +x' makes it so, unless its disk is mounted noexec"),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !is_bare => {
                    Some("a folder on its path is closed to this user")
                }
                Err(_) => None,
            };
            obstacle = obstacle.or(problem);
        }
        let missing =
            if is_bare { "it is neither on the PATH nor in the working folder" } else { "there is no such file" };
        let (status, problem) = obstacle.map_or((status::NOT_FOUND, missing), |problem| (status::CANNOT_RUN, problem));
        Err(StartRefusal { status, message: format!("cannot run '{}': {problem}", printable(name)) })
    }

    /// A file that cannot be read may still be run, so nothing here is an error.
    pub fn inspect(path: PathBuf) -> Self {
        let mut found = Self { path, ..Self::default() };
        let Ok(file) = File::open(&found.path) else { return found };
        let mut start = [0; 128];
        let length = file.read_at(&mut start, 0).unwrap_or_default();
        if start.starts_with(&object::elf::ELFMAG) {
            found.is_foreign = start[object::elf::ELFMAG.len()] != object::elf::ELFCLASS64;
            found.read_dynamic_section(&ReadCache::new(file));
        } else {
            found.needs_shell = !start.starts_with(b"#!") && !start[..length].contains(&0);
            found.interpreter = interpreter_of(&start[..length]);
            found.flaw = flaw_of_script(&start[..length]);
        }
        found
    }

    fn read_dynamic_section(&mut self, data: &ReadCache<File>) -> Option<()> {
        let header = FileHeader64::<Endianness>::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, data).ok()?;
        let entries = segments.iter().find_map(|segment| segment.dynamic(endian, data).ok()?)?;
        let values =
            |tag| entries.iter().filter(move |entry| entry.tag32(endian) == Some(tag)).map(|entry| entry.d_val(endian));
        let address = values(DT_STRTAB).next()?;
        let strings = segments.iter().filter(|segment| segment.p_type(endian) == PT_LOAD).find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr(endian)).filter(|&at| at < segment.p_filesz(endian))?;
            segment.p_offset(endian).checked_add(within)
        })?;
        let end = data.len().ok()?;
        let text =
            |at: u64| Some(String::from_utf8_lossy(data.read_bytes_at_until(strings.checked_add(at)?..end, 0).ok()?));
        self.needed = values(DT_NEEDED).filter_map(text).map(Into::into).collect();
        let size = values(DT_STRSZ).next().filter(|&size| size <= MAX_NAMES);
        if let Some(names) = size.and_then(|size| data.read_bytes_at(strings, size).ok()) {
            let lacks = |call: &&str| memchr::memmem::find(names, call.as_bytes()).is_none();
            self.keeps_to_its_world = CONNECTING_CALLS.iter().all(lacks);
            self.locates_no_rank = LOCATING_CALLS.iter().all(lacks);
            self.runs_nothing_else = RUNNING_CALLS.iter().all(lacks);
        }
        let origin = self.path.parent()?.to_string_lossy();
        for list in values(DT_RUNPATH).chain(values(DT_RPATH)).filter_map(text) {
            self.run_path
                .extend(list.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).split(':').map(Into::into));
        }
        Some(())
    }

    /// Whether it is a script of a shell, or of any other interpreter but Python, whose doings cannot be foreseen.
    pub fn is_opaque_script(&self) -> bool {
        self.needs_shell || self.interpreter.as_deref().is_some_and(|interpreter| !python::is_python(interpreter))
    }

    /// Whether it names no library but MPI's and the system's.
    pub fn links_nothing_else(&self) -> bool {
        self.needed.iter().all(|name| is_mpi_library(name) || library::is_of_the_system(name))
    }

    /// False only for a program such as `true` or `cat`, which neither links, loads nor starts anything of note.
    pub fn may_lead_to_mpi(&self) -> bool {
        !self.runs_nothing_else || !self.needed.iter().all(|name| library::is_of_the_system(name))
    }

    pub fn links_mpi(&self) -> bool {
        self.needed.iter().any(|library| is_mpi_library(library))
    }

    /// Whether the program itself will talk to the launcher, as opposed to something that it starts or loads.
    pub fn is_client(&self) -> bool {
        self.links_mpi() || self.needed.iter().any(|library| library.starts_with("libpmi"))
    }
}

fn interpreter_of(start: &[u8]) -> Option<PathBuf> {
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let first = words.next()?;
    let named = if first.ends_with(b"/env") { words.next().unwrap_or(first) } else { first };
    Some(OsStr::from_bytes(named).into())
}

fn flaw_of_script(start: &[u8]) -> Option<(u8, String)> {
    if start.starts_with("\u{feff}#!".as_bytes()) {
        return Some((
            status::CANNOT_RUN,
            "a byte order mark hides its '#!' line; save it as UTF-8 without BOM".into(),
        ));
    }
    let line = &start.strip_prefix(b"#!")?[..memchr::memchr(b'\n', start)? - 2];
    let mut words = line.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty());
    let interpreter = words.next()?;
    let named = if interpreter.ends_with(b"/env") { words.next()? } else { interpreter };
    let interpreter = Path::new(OsStr::from_bytes(interpreter));
    let problem = if named.ends_with(b"\r") {
        "its '#!' line ends with a CR; save it with Unix line ends, as dos2unix does".into()
    } else if interpreter.is_absolute() && !interpreter.exists() {
        format!("its '#!' line names the interpreter '{}', which is missing", printable(interpreter))
    } else {
        return None;
    };
    Some((status::NOT_FOUND, problem))
}

pub fn is_mpi_library(file_name: &str) -> bool {
    let rest = file_name.strip_prefix("libmpi");
    rest.is_some_and(|rest| [".so", "_", "ch", "fort", "cxx"].iter().any(|start| rest.starts_with(start)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_test_program_links_libc_and_no_mpi() {
        let own = Executable::inspect(std::env::current_exe().unwrap());
        assert!(own.needed.iter().any(|library| library.starts_with("libc.so")) && !own.is_client(), "{own:?}");
    }

    #[test]
    fn a_wrapper_may_lead_to_mpi() {
        let may = |name: &str| Executable::inspect(Path::new("/usr/bin").join(name)).may_lead_to_mpi();
        assert_eq!(["true", "cat", "env", "sh", "python3", "ldd"].map(may), [false, false, true, true, true, true]);
    }

    #[test]
    fn libraries_that_only_start_alike_are_not_mpi() {
        let names = ["libmpi.so.40", "libmpich.so.12", "libmpi_mpifh.so.40", "libmpir.so.23", "libmpfr.so.6"];
        assert_eq!(names.map(is_mpi_library), [true, true, true, false, false]);
    }
}
