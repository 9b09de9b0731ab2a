//! The steps of one batch job that were launched from this machine, in a folder that all their commands share.
//!
//! - A step runs for as long as its command holds the lock on its file, so a command that dies frees its share.
//! - Steps are read and added only under the lock of the file `next`, which holds the next step's number.
//! - Of the commands that wait for the same, one looks again and again, and the others wait for its lock.

use muster_model::resources::Megabytes;
use muster_model::{Topology, printable};
use muster_node::cache;
use muster_plan::steps::{StepDemand, StepHolding, StepShare, choose};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

const LOOK_AGAIN: Duration = Duration::from_millis(20);
/// After so long without a step, the hosts are asked anew what they are made of.
const SURVEY_KEPT_FOR: Duration = Duration::from_secs(60);

/// The folder of one job's steps.
pub struct Ledger {
    folder: PathBuf,
}

/// A running step. It ends when this is dropped.
pub struct Entry {
    pub number: u32,
    path: PathBuf,
    _locked: File,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// What the job's hosts are made of, so that not every step must ask all of them.
#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    pub topologies: Vec<Topology>,
    pub hosts: BTreeMap<String, SurveyedHost>,
}

/// One host of a [`Survey`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SurveyedHost {
    pub topology: usize,
    pub memory: Option<Megabytes>,
    /// Its GPUs were looked for.
    pub has_gpu_survey: bool,
}

fn lock(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    file.lock()?;
    Ok(file)
}

/// Tells this boot of this machine or container from any other that has the same disk, and whose batch system may give
/// out the same ids: the namespace of its processes, and when the first of those started.
fn system_instance() -> String {
    let namespace = fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino());
    let first = fs::read_to_string("/proc/1/stat").unwrap_or_default();
    let started = first.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(19));
    format!("{namespace}-{}", started.unwrap_or_default())
}

impl Ledger {
    /// `parent` is the setting `cache`, and `job` a name that no other job has.
    pub fn open(parent: &str, job: &str) -> Result<Self, String> {
        let open = || {
            let own = cache::open(parent)?;
            let folder = own.join(format!("steps-{job}-{}", system_instance()));
            if !folder.is_dir() {
                cache::sweep(&own);
                fs::create_dir_all(&folder)?;
            }
            io::Result::Ok(Self { folder })
        };
        open().map_err(|error| {
            let folder = printable(cache::path(parent));
            format!("cannot keep the job's steps in '{folder}': {error}; the setting cache names another folder")
        })
    }

    pub fn explain(&self, error: &io::Error) -> String {
        format!("cannot keep the job's steps in '{}': {error}", printable(&self.folder))
    }

    /// The running steps. The files of those whose commands have died are removed.
    fn running(&self) -> io::Result<Vec<StepHolding>> {
        let mut steps = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            let is_step = path.extension().is_some_and(|extension| extension == "step");
            // A step may end between the listing and the opening.
            let Some(file) = is_step.then(|| File::open(&path).ok()).flatten() else { continue };
            match file.try_lock_shared() {
                Ok(()) => _ = fs::remove_file(&path),
                Err(TryLockError::WouldBlock) => steps.push(serde_json::from_reader(io::BufReader::new(file))?),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Ok(steps)
    }

    /// Adds a step, unless `decide` refuses when it has seen the running ones.
    pub fn add<T, E>(
        &self,
        decide: impl FnOnce(&[StepHolding]) -> Result<(StepHolding, T), E>,
    ) -> io::Result<Result<(Entry, T), E>> {
        let next = lock(&self.folder.join("next"))?;
        let (holding, decided) = match decide(&self.running()?) {
            Ok(decision) => decision,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut count = [0; 4];
        next.read_at(&mut count, 0)?;
        let number = u32::from_le_bytes(count);
        next.write_all_at(&number.wrapping_add(1).to_le_bytes(), 0)?;
        let path = self.folder.join(format!("{number}.step"));
        let mut file = lock(&path)?;
        file.write_all(&serde_json::to_vec(&holding)?)?;
        Ok(Ok((Entry { number, path, _locked: file }, decided)))
    }

    /// Starts the step if it fits now, or else says what it lacks.
    pub fn try_start(&self, step: &StepDemand) -> io::Result<Result<(Entry, StepShare), String>> {
        self.add(|running| choose(step, running).map(|share| (StepHolding::new(step, &share), share)))
    }

    /// Starts the step once it fits.
    pub fn wait_to_start(&self, step: &StepDemand) -> io::Result<(Entry, StepShare)> {
        let mut likeness = DefaultHasher::new();
        serde_json::to_vec(step)?.hash(&mut likeness);
        let _first_in_line = lock(&self.folder.join(format!("{:016x}.line", likeness.finish())))?;
        loop {
            if let Ok(started) = self.try_start(step)? {
                return Ok(started);
            }
            std::thread::sleep(LOOK_AGAIN);
            // The job is alive, so nothing may take its folder for one that is long unused.
            File::open(&self.folder)?.set_modified(std::time::SystemTime::now())?;
        }
    }

    /// Lets `complete` add to what is known of the hosts. The others wait meanwhile, so that each host is asked once.
    pub fn survey<E>(&self, complete: impl FnOnce(&mut Survey) -> Result<bool, E>) -> io::Result<Result<Survey, E>> {
        let idle_for = self.folder.metadata()?.modified()?.elapsed().unwrap_or_default();
        let file = lock(&self.folder.join("hosts"))?;
        let is_fresh = idle_for < SURVEY_KEPT_FOR || {
            let _next = lock(&self.folder.join("next"))?;
            !self.running()?.is_empty()
        };
        let kept = is_fresh.then(|| serde_json::from_reader(io::BufReader::new(&file)).ok());
        let mut survey: Survey = kept.flatten().unwrap_or_default();
        match complete(&mut survey) {
            Ok(false) => {}
            Ok(true) => {
                file.set_len(0)?;
                file.write_all_at(&serde_json::to_vec(&survey)?, 0)?;
            }
            Err(error) => return Ok(Err(error)),
        }
        Ok(Ok(survey))
    }
}
