//! The node's topology for the ranks' libraries, which is read when the first of them asks.

use crate::machine::hwloc;
use muster_wireup::SharedTopology;
use std::cell::{Cell, OnceCell};
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// This node's topology in hwloc's XML, for the MPI libraries.
#[derive(Debug)]
pub struct NodeTopology {
    /// For the file. It is made only if a library wants one.
    folder: PathBuf,
    is_folder_new: Cell<bool>,
    xml: OnceCell<Option<String>>,
    file: OnceCell<Option<String>>,
}

impl NodeTopology {
    /// The file goes by the name of the job's private folder. It lies in `/dev/shm`, which ranks share even from within
    /// containers.
    pub fn new(private_folder: &str) -> Self {
        let name = private_folder.rsplit('/').next().unwrap_or_default();
        let folder = format!("/dev/shm/{name}.topology").into();
        Self { folder, is_folder_new: Cell::new(false), xml: OnceCell::new(), file: OnceCell::new() }
    }

    /// The folder, if it has been made since the last call.
    pub fn take_new_folder(&self) -> Option<PathBuf> {
        self.is_folder_new.take().then(|| self.folder.clone())
    }

    fn write(&self) -> Option<String> {
        let path = format!("{}/hwloc.xml", self.folder.display());
        let xml = self.xml()?;
        fs::DirBuilder::new().mode(0o700).create(&self.folder).ok()?;
        self.is_folder_new.set(true);
        fs::write(&path, xml).ok().map(|()| path)
    }
}

impl SharedTopology for NodeTopology {
    fn xml(&self) -> Option<&str> {
        self.xml.get_or_init(|| hwloc::export(Path::new("/"))).as_deref()
    }

    fn file(&self) -> Option<&str> {
        self.file.get_or_init(|| self.write()).as_deref()
    }
}
