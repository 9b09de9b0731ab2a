//! Makes the ranks of MPICH's family give up their CPU while they wait: by the library's own switch, or else by the
//! object that `sys/yield.c` builds.

use crate::container;
use crate::program::{Executable, Library};
use muster_model::YIELD_OBJECT;
use muster_wireup::Family;
use rustix::fs::{Access, MemfdFlags};
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/yield.so"));

/// MPICH 5's switch. The other libraries pass over it.
pub const VARIABLES: [(&str, &str); 2] =
    [("MPIR_CVAR_CH4_PROGRESS_THROTTLE", "1"), ("MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT", "8")];

/// With those of Open MPI and Intel MPI, which the wire-up sets.
pub fn all_switches() -> impl Iterator<Item = (&'static str, &'static str)> {
    muster_wireup::YIELDING.into_iter().chain(VARIABLES)
}

/// Whether the command may come to a library that has no switch, in a process that can load the object.
pub fn needs_object(program: &Executable, arguments: &[OsString], library: &Library) -> bool {
    let has_switch = match library.family {
        Some(Family::OpenMpi) => true,
        _ => !library.files.is_empty() && library.files.iter().all(|file| is_mpich_5(file)),
    };
    program.may_lead_to_mpi() && !program.is_foreign && !has_switch && !container::may_start(program, arguments)
}

/// Its library's file is `libmpi.so.12.6.0` or later.
fn is_mpich_5(library: &Path) -> bool {
    let path = library.canonicalize().unwrap_or_default();
    let version = path.to_str().and_then(|path| path.rsplit_once(".so.12.")?.1.split('.').next()?.parse::<u32>().ok());
    version.is_some_and(|version| version >= 6)
}

/// The user's own objects stay first, since a sanitizer's must.
pub fn preloads(of_user: Option<&OsString>, object: &Path) -> OsString {
    let mut list = of_user.cloned().unwrap_or_default();
    if !list.is_empty() {
        list.push(":");
    }
    list.push(object);
    list
}

/// A copy of the object, in a folder that its owner must remove.
#[derive(Debug)]
pub struct PlacedObject {
    pub folder: PathBuf,
    /// Holds the object where no file system lets it be loaded.
    memory: Option<File>,
}

impl PlacedObject {
    /// Makes the folder `name` below the first of `parents` from which code may be loaded, or else below the first that
    /// can hold a link.
    pub fn place(parents: &[&Path], name: &str) -> Option<Self> {
        // The loader takes these for separators and for its own variables.
        let fits_the_list = |folder: &PathBuf| !folder.to_string_lossy().contains([':', ' ', '$']);
        let folders = || parents.iter().map(|parent| parent.join(name)).filter(fits_the_list);
        let on_disk = folders().find_map(|folder| Self::make(folder, Self::write_file));
        on_disk.or_else(|| folders().find_map(|folder| Self::make(folder, Self::write_memory)))
    }

    /// This is a link, because a sanitizer that is part of the program refuses to see the name among the mapped files.
    pub fn path(&self) -> PathBuf {
        self.folder.join(YIELD_OBJECT)
    }

    fn make(folder: PathBuf, write: fn(&mut Self) -> io::Result<PathBuf>) -> Option<Self> {
        fs::DirBuilder::new().mode(0o700).create(&folder).ok()?;
        let mut placed = Self { folder, memory: None };
        let linked = write(&mut placed).and_then(|target| symlink(target, placed.path()));
        // A rank may change its user.
        if linked.and_then(|()| fs::set_permissions(&placed.folder, Permissions::from_mode(0o755))).is_err() {
            let _ = fs::remove_dir_all(&placed.folder);
            return None;
        }
        Some(placed)
    }

    fn write_file(&mut self) -> io::Result<PathBuf> {
        const NAME: &str = "yield.so";
        let path = self.folder.join(NAME);
        fs::write(&path, OBJECT)?;
        fs::set_permissions(&path, Permissions::from_mode(0o555))?;
        // This fails on a file system that is mounted noexec.
        rustix::fs::access(&path, Access::EXEC_OK)?;
        Ok(NAME.into())
    }

    fn write_memory(&mut self) -> io::Result<PathBuf> {
        let file = self.memory.insert(rustix::fs::memfd_create("muster-yield", MemfdFlags::CLOEXEC)?.into());
        file.write_all(OBJECT)?;
        Ok(Path::new("/proc").join(fs::read_link("/proc/self")?).join(format!("fd/{}", file.as_raw_fd())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_object_needs_no_library_and_knows_the_names_that_muster_does() {
        let parent = tempfile::tempdir().unwrap();
        let odd = parent.path().join("with space");
        fs::create_dir(&odd).unwrap();
        let placed = PlacedObject::place(&["/no/such".as_ref(), &odd, parent.path()], "own").unwrap();
        assert_eq!(placed.folder, parent.path().join("own"));
        assert_eq!(fs::read(placed.path()).unwrap(), OBJECT);
        assert_eq!(Executable::inspect(placed.path()).needed, [""; 0]);
        for name in container::OWN_FILE_TREES.into_iter().chain([YIELD_OBJECT]) {
            assert!(include_str!("../sys/yield.c").contains(&format!("\"{name}\"")), "{name}");
        }
    }
}
