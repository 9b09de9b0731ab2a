//! Slurm's commands need no set-up: those that need a running pool start one.

use crate::commands::pool::start_unasked;
use crate::error::Error;
use crate::pool::client::{Pool, not_running};
use crate::pool::lookup;
use crate::render::slurm::node::ClusterView;
use crate::this_process::ThisProcess;
use muster_api::{ErrorKind, Method, Nodes};
use std::time::{Duration, Instant};

/// For so long, a start that fails may have met another command's, or a pool that is just stopping.
const CONTESTED_FOR: Duration = Duration::from_secs(20);

/// The pool, running or not.
pub fn pool() -> Result<Pool, Error> {
    Pool::open_or_empty(lookup::folder(None)?)
}

pub fn running_pool() -> Result<Pool, Error> {
    let give_up = Instant::now() + CONTESTED_FOR;
    loop {
        let found = pool()?;
        if found.is_running() {
            return Ok(found);
        } else if muster_syntax::pool::enclosing_job(&ThisProcess).is_some() {
            // A pool that began on one of a job's nodes would end with that job.
            return Err(not_running(&found.folder));
        }
        // Of many commands at once, one starts it.
        found.folder.prepare().map_err(Error::refused)?;
        let turn = std::fs::File::open(found.folder.state()).map_err(Error::internal)?;
        let _ = turn.lock();
        let started = if pool()?.is_running() { Ok(()) } else { start_unasked() };
        let _ = turn.unlock();
        match started {
            Err(error) if found.folder.controller().is_none() || Instant::now() >= give_up => return Err(error),
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
            Ok(()) => return pool(),
        }
    }
}

/// Puts a request to the running pool. One that an idle pool refuses as it stops goes to the next.
pub fn call<M: Method>(request: &M) -> Result<(Pool, M::Answer), Error> {
    let give_up = Instant::now() + CONTESTED_FOR;
    loop {
        let mut pool = running_pool()?;
        match pool.try_call(request)? {
            Err(error) if error.kind == ErrorKind::Stopping && Instant::now() < give_up => {
                std::thread::sleep(Duration::from_millis(100));
            }
            answer => return Ok((pool, answer?)),
        }
    }
}

/// `partitions` are the names that the command has asked for.
pub fn cluster(partitions: &[String]) -> Result<ClusterView, Error> {
    let (_, nodes) = call(&Nodes {})?;
    Ok(ClusterView::new(nodes.status, nodes.cluster.open()?, partitions))
}
