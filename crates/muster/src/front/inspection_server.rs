//! Where `muster ps`, `top` and `stacks` ask a running launch what it is doing.

use crate::inspection::{self, Query, Snapshot};
use muster_io::{Interest, Link, Poller};
use muster_job::{Inspection, Job};
use muster_message::WorldId;
use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::{io, time::Duration};

const LISTENER: u64 = 0;

/// Readable when [`InspectionServer::listen`] has work.
pub struct InspectionServer {
    poller: Poller,
    listener: UnixListener,
    connections: HashMap<u64, Link>,
    next_token: u64,
}

impl InspectionServer {
    pub fn open(job_name: &str) -> io::Result<Self> {
        let poller = Poller::new()?;
        let listener = inspection::listen(job_name)?;
        listener.set_nonblocking(true)?;
        poller.add(&listener, LISTENER, Interest::IN)?;
        Ok(Self { poller, listener, connections: HashMap::new(), next_token: LISTENER })
    }

    pub fn listen(&mut self, job: &mut Job, elapsed: Duration) {
        for token in self.poller.ready() {
            if token == LISTENER {
                self.next_token += 1;
                let socket =
                    self.listener.accept().ok().filter(|(socket, _)| inspection::own_users_pid(socket).is_some());
                let link = socket.and_then(|(socket, _)| Link::over(socket, &self.poller, self.next_token).ok());
                self.connections.extend(link.map(|link| (self.next_token, link)));
            } else if let Some(link) = self.connections.get_mut(&token) {
                link.flush(&self.poller);
                match link.fill().and_then(|_| link.receive()) {
                    Ok(Some(Query::Summary)) => self.reply(token, job, elapsed, Vec::new()),
                    Ok(Some(query)) => job.inspect(token, query == Query::Stacks),
                    Ok(None) => {}
                    Err(_) => {
                        if let Some(link) = self.connections.remove(&token) {
                            link.close(&self.poller);
                        }
                    }
                }
            }
        }
    }

    /// Passes on the inspections that the job has completed.
    pub fn answer(&mut self, job: &mut Job, elapsed: Duration) {
        for (token, views) in job.inspected() {
            self.reply(token, job, elapsed, views);
        }
    }

    fn reply(&mut self, token: u64, job: &Job, elapsed: Duration, views: Inspection) {
        let Some(link) = self.connections.get_mut(&token) else { return };
        link.send(&Snapshot {
            elapsed,
            is_stopping: job.is_stopping(),
            size: job.world(WorldId(0)).map.size(),
            hosts: muster_model::hostlist::fold(
                job.open().iter().map(|node| job.places()[node as usize].host.as_str()),
            ),
            nodes: views.into_iter().map(|(node, view)| (job.places()[node.index()].host.clone(), view)).collect(),
            ended: job
                .verdict()
                .endings
                .iter()
                .map(|ending| (ending.proc, job.host_of(ending.proc).into(), ending.exit))
                .collect(),
        });
        link.flush(&self.poller);
    }
}

impl AsFd for InspectionServer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
