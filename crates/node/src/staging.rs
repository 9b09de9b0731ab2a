//! Which files `--bcast`, `--send-libs` and `--preload-files` send, and reading them. All of it may block.

use crate::program::{Executable, Search};
use muster_message::{Staged, StagedFile, StartRefusal};
use muster_model::{Environment, Plan, Remote, printable, status};
use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

/// Every host has its own copy of what lies here, which fits the rest of its system.
const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
/// A file that has changed within so many seconds may change again without its times showing it.
const SETTLING_SECONDS: u64 = 5;

/// Whoever asks for a launch, as far as that decides which files are meant.
#[derive(Clone, Copy, Debug)]
pub struct Sender<'a> {
    pub environment: &'a Environment,
    pub folder: &'a Path,
}

/// Whatever differs between two files, or two states of one.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

/// Spares the elements of an array from hashing the same files again.
#[derive(Debug, Default)]
pub struct Hashes(BTreeMap<Stamp, blake3::Hash>);

impl Hashes {
    /// A library `is_code` even without the mode of a program: it cannot be loaded from a noexec disk either.
    fn stage(&mut self, source: PathBuf, is_code: bool) -> io::Result<StagedFile> {
        let is_plain = source.metadata()?.is_file();
        let name = source.file_name().filter(|_| is_plain).ok_or_else(|| io::Error::other("it is not a plain file"))?;
        let file = File::open(&source)?;
        let found = file.metadata()?;
        let mut size = found.len();
        let stamp =
            Stamp { device: found.dev(), inode: found.ino(), size, changed: (found.ctime(), found.ctime_nsec()) };
        let hash = match self.0.entry(stamp) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => {
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
                let is_settled = now.saturating_sub(found.ctime() as u64) > SETTLING_SECONDS;
                let mut hasher = blake3::Hasher::new();
                hasher.update_reader(&file)?;
                if is_settled && hasher.count() == size {
                    unknown.insert(hasher.finalize());
                }
                size = hasher.count();
                hasher.finalize()
            }
        };
        let is_executable = is_code || found.mode() & 0o100 != 0;
        let folder = format!("{}{}", &hash.to_hex()[..32], if is_executable { "x" } else { "" });
        Ok(StagedFile { copy: Path::new(&folder).join(name), source, hash: hash.into(), size, is_executable })
    }
}

/// Whether [`Sender::gather`] would find anything to send.
pub fn sends_files(remote: &Remote) -> bool {
    remote.preload_binary || !remote.preload_files.is_empty()
}

impl Sender<'_> {
    /// The plan's programs as this machine finds them, by the names written for them.
    pub fn find_programs(self, plan: &Plan) -> Result<BTreeMap<OsString, Executable>, StartRefusal> {
        let path = self.environment.get(OsStr::new("PATH")).map(OsString::as_os_str);
        let mut found = BTreeMap::new();
        for (who, _) in plan.ranks() {
            let program = &plan.programs[who.app.index()];
            if let Entry::Vacant(entry) = found.entry(program.argv[0].render(&who)) {
                let folder = program.chdir.as_ref().map_or(self.folder.into(), |asked| self.folder.join(asked));
                let search = Search { first: &program.search_path, path, folders: [&folder, self.folder] };
                let executable = Executable::find(entry.key(), search)?;
                entry.insert(executable);
            }
        }
        Ok(found)
    }

    /// The files to send, and what each is for.
    pub fn gather(self, plan: &Plan, remote: &Remote, hashes: &mut Hashes) -> Result<Staged, StartRefusal> {
        let refusal = |message| StartRefusal { status: status::REFUSED, message };
        let mut staged = Staged::default();
        let mut offer = |path: &Path, is_code| {
            let file = hashes.stage(self.folder.join(path), is_code);
            let file = file.map_err(|error| refusal(format!("cannot send '{}': {error}", printable(path))))?;
            let copy = OsString::from(&file.copy);
            if !staged.offered.iter().any(|earlier| earlier.copy == file.copy) {
                staged.offered.push(file);
            }
            Ok(copy)
        };
        if remote.preload_binary {
            let mut libraries = Vec::new();
            for (name, executable) in self.find_programs(plan)? {
                staged.programs.push((name, offer(&executable.path, true)?));
                if remote.preload_libraries && !executable.needed.is_empty() {
                    let found = self.libraries_of(&executable.path);
                    libraries.extend(found.map_err(|message| StartRefusal { status: status::CANNOT_RUN, message })?);
                }
            }
            let unsent = remote.unsent_folders.clone().unwrap_or_else(|| SYSTEM_FOLDERS.map(Into::into).into());
            libraries.retain(|library| !unsent.iter().any(|folder| library.starts_with(folder)));
            libraries.sort();
            libraries.dedup();
            staged.libraries = libraries.iter().map(|library| offer(library, true)).collect::<Result<_, _>>()?;
        }
        let mut names = BTreeMap::new();
        for file in &remote.preload_files {
            if let Some(other) = names.insert(Path::new(file).file_name(), file).filter(|&other| other != file) {
                let both = format!("'{}' and '{}'", printable(other), printable(file));
                return Err(refusal(format!("--preload-files: {both} would get one name; rename one")));
            }
            staged.files.push(offer(file.as_ref(), false)?);
        }
        Ok(staged)
    }

    /// All that the loader would load for the program.
    pub fn libraries_of(self, program: &Path) -> Result<Vec<PathBuf>, String> {
        let mut ldd = Command::new("ldd");
        ldd.arg(program).env_clear().envs(self.environment).current_dir(self.folder).stdin(Stdio::null());
        let listing = ldd.output().map_err(|error| format!("cannot run ldd to list a program's libraries: {error}"))?;
        let library = |line: &str| match line.trim().split_once(" => ")? {
            (name, "not found") => Some(Err(format!(
                "'{}' needs {name}, which is not found; add its folder to LD_LIBRARY_PATH",
                printable(program)
            ))),
            (_, place) => Some(Ok(place.rsplit_once(" (")?.0.into())),
        };
        String::from_utf8_lossy(&listing.stdout).lines().filter_map(library).collect()
    }
}

/// A file that has changed since it was hashed is noticed here or by the nodes.
pub fn read_piece(source: &Path, range: Range<u64>) -> Result<Vec<u8>, String> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    match File::open(source).and_then(|file| file.read_exact_at(&mut bytes, range.start)) {
        Ok(()) => Ok(bytes),
        Err(error) => Err(format!("cannot read '{}': {error}", printable(source))),
    }
}
