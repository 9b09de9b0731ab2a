//! The small objects that muster carries in its binary and preloads into ranks, and where they are put for that.

use rustix::fs::{Access, MemfdFlags};
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub struct Object {
    /// What `LD_PRELOAD` calls it.
    pub name: &'static str,
    /// What that name leads to.
    pub file: &'static str,
    pub bytes: &'static [u8],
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

/// A copy of an object, in a folder that its owner must remove.
#[derive(Debug)]
pub struct PlacedObject {
    object: &'static Object,
    pub folder: PathBuf,
    /// Holds the object where no file system lets it be loaded.
    memory: Option<File>,
}

impl PlacedObject {
    /// Makes the folder `name` below the first of `parents` from which code may be loaded, or else below the first that
    /// can hold a link.
    pub fn place(object: &'static Object, parents: &[&Path], name: &str) -> Option<Self> {
        // The loader takes these for separators and for its own variables.
        let fits_the_list = |folder: &PathBuf| !folder.to_string_lossy().contains([':', ' ', '$']);
        let folders = || parents.iter().map(|parent| parent.join(name)).filter(fits_the_list);
        let on_disk = folders().find_map(|folder| Self::make(object, folder, Self::write_file));
        on_disk.or_else(|| folders().find_map(|folder| Self::make(object, folder, Self::write_memory)))
    }

    /// This is a link, because a sanitizer that is part of the program refuses to see the name among the mapped files.
    pub fn path(&self) -> PathBuf {
        self.folder.join(self.object.name)
    }

    fn make(object: &'static Object, folder: PathBuf, write: fn(&mut Self) -> io::Result<PathBuf>) -> Option<Self> {
        fs::DirBuilder::new().mode(0o700).create(&folder).ok()?;
        let mut placed = Self { object, folder, memory: None };
        let linked = write(&mut placed).and_then(|target| symlink(target, placed.path()));
        // A rank may change its user.
        if linked.and_then(|()| fs::set_permissions(&placed.folder, Permissions::from_mode(0o755))).is_err() {
            let _ = fs::remove_dir_all(&placed.folder);
            return None;
        }
        Some(placed)
    }

    fn write_file(&mut self) -> io::Result<PathBuf> {
        let path = self.folder.join(self.object.file);
        fs::write(&path, self.object.bytes)?;
        fs::set_permissions(&path, Permissions::from_mode(0o555))?;
        // This fails on a file system that is mounted noexec.
        rustix::fs::access(&path, Access::EXEC_OK)?;
        Ok(self.object.file.into())
    }

    fn write_memory(&mut self) -> io::Result<PathBuf> {
        let file = self.memory.insert(rustix::fs::memfd_create("muster-yield", MemfdFlags::CLOEXEC)?.into());
        file.write_all(self.object.bytes)?;
        Ok(Path::new("/proc").join(fs::read_link("/proc/self")?).join(format!("fd/{}", file.as_raw_fd())))
    }
}
