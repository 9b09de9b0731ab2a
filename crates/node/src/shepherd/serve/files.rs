//! A job's files on the node: those that it is sent, and those that must not outlast it.

use super::Service;
use crate::cleanup;
use crate::preload::{Object, PlacedObject};
use crate::shepherd::crashes::{self, CrashWatch};
use crate::shepherd::environment::tmpdir;
use crate::shepherd::store::Store;
use crate::tuning::yielding;
use muster_message::{RangeSet, Report, Setup, WorldId};
use muster_model::{Protocol, printable};
use std::fs;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub(super) fn private_folder(setup: &Setup) -> String {
    let mut offered = Protocol::ALL.into_iter().rev().filter(|&protocol| setup.settings.mpi.includes(protocol));
    let configured = offered.find_map(|protocol| setup.settings.options(protocol).tmpdir.as_deref());
    let usual = setup.environment.get(std::ffi::OsStr::new(tmpdir::NAME)).and_then(|folder| folder.to_str());
    let common = || ["/tmp", "/var/tmp", "/dev/shm"].into_iter().find(|folder| tmpdir::is_usable(folder.as_ref()));
    let parent = Path::new(&setup.folder).join(configured.or(usual).or_else(common).unwrap_or("/tmp"));
    let parent = parent.to_string_lossy();
    format!("{}/{}{}.{}", parent.trim_end_matches('/'), cleanup::FOLDER_PREFIX, setup.name, setup.node)
}

impl Service<'_> {
    pub(super) fn answer_offer(&mut self) {
        let offered = std::mem::take(&mut self.setup.staged.offered);
        if offered.is_empty() || self.setup.is_probe {
            return;
        }
        match Store::open(&self.setup.settings.hosts.cache, offered) {
            Ok((store, lacking)) => {
                self.store = Some(store);
                self.report(Report::Lacks(lacking));
            }
            Err(problem) => self.report(Report::Failed(problem)),
        }
    }

    pub(super) fn store_piece(&mut self, file: u32, bytes: &[u8]) {
        match self.store.as_mut().map(|store| store.take(file, bytes)) {
            Some(Ok(())) => self.report(Report::Stored),
            Some(Err(problem)) => {
                self.store = None;
                self.report(Report::Failed(problem));
            }
            None => {}
        }
    }

    pub(super) fn remark(&self, line: &str) {
        if let Some(sink) = &self.error_file {
            let _ = (&sink.file).write_all(format!("muster: {}\n", printable(line)).as_bytes());
        }
    }

    pub(super) fn make_folder(&mut self) {
        let folder = PathBuf::from(&self.server.config().folder);
        if !self.cleanup.contains(&folder) {
            let parent = folder.parent().unwrap_or(Path::new("/"));
            // The setting 'tmpdir' may name a missing folder, and a rank may have removed that of TMPDIR.
            tmpdir::make(parent);
            let made = fs::DirBuilder::new().mode(0o700).create(&folder);
            let parent = printable(parent);
            if self
                .check(&format!("cannot make the job's folder in '{parent}' (TMPDIR chooses another place)"), made)
                .is_some()
            {
                self.remove_at_end(folder);
            }
        }
    }

    /// Where the object that makes ranks yield lies. Without it they are only slow, so the job goes on.
    pub(super) fn yield_object(&mut self) -> Option<PathBuf> {
        if self.yield_object.is_none() {
            self.yield_object = self.place_object(&yielding::OBJECT, "yield");
        }
        self.yield_object.as_ref().map(PlacedObject::path)
    }

    /// Without it a crash only lacks its backtrace, so the job goes on.
    pub(super) fn watch_for_crashes(&mut self) {
        let object =
            self.place_object(&crashes::OBJECT, "crash").ok_or_else(|| "no temporary folder can be made".into());
        match object.and_then(|object| CrashWatch::new(object, &self.setup.environment)) {
            Ok(watch) => self.crash_watch = Some(watch),
            Err(problem) => {
                let host = printable(&self.host);
                self.report(Report::Notice(format!("warning: a crash on {host} will show no backtrace: {problem}")));
            }
        }
    }

    fn place_object(&mut self, object: &'static Object, suffix: &str) -> Option<PlacedObject> {
        let private = Path::new(&self.server.config().folder);
        let parents = ["/dev/shm".as_ref(), private.parent()?, "/tmp".as_ref(), "/var/tmp".as_ref()];
        let placed = PlacedObject::place(object, &parents, &format!("{}.{suffix}", private.file_name()?.display()))?;
        self.remove_at_end(placed.folder.clone());
        Some(placed)
    }

    pub(super) fn remove_at_end(&mut self, path: PathBuf) {
        if self.cleanup.insert(path.clone()) {
            self.report(Report::CleanupPaths(path.into()));
        }
    }

    pub(super) fn expect_mpich_files(&mut self, id: WorldId) {
        let blocks = self.worlds[&id].map.blocks().iter();
        let mut earlier = RangeSet::default();
        for block in blocks {
            earlier.insert_range(block.first_node..(block.first_node + block.nodes).min(self.setup.node.0))
        }
        let name = muster_wireup::world_name(&self.setup.name, id);
        self.cleanup.extend(cleanup::mpich_segments(&name, earlier.len()));
    }
}
