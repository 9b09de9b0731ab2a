//! Carries a step on its job's only node: its own shepherd serves it, and the keeper is still heard.

use super::hosts::Hosts;
use super::relay;
use crate::error::Error;
use crate::front::{self, Carrier, Interruption, LaunchEnd};
use muster_io::{Connection, Interest, Poller};
use muster_job::{Launch, LaunchVerdict};
use muster_message::{Order, RangeSet, Report};
use muster_model::NodeId;
use muster_pool::protocol::{FromFront, ToFront, ToKeeper};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

/// Runs the step on this machine, which has been reached.
pub fn drive(launch: Launch, hosts: &mut Hosts, keeper: &mut Connection) -> Result<LaunchEnd, Error> {
    let poller = Poller::new().map_err(Error::internal)?;
    poller
        .add(&*hosts, 0, Interest::IN)
        .and_then(|()| poller.add(&*keeper, 1, Interest::IN))
        .map_err(Error::internal)?;
    hosts.open(&launch.places);
    front::run(launch, &mut LocalStep { hosts, keeper, poller, interruptions: Vec::new(), is_heard: true })
}

struct LocalStep<'a> {
    hosts: &'a mut Hosts,
    keeper: &'a mut Connection,
    poller: Poller,
    interruptions: Vec<Interruption>,
    /// The keeper has not let go of the step.
    is_heard: bool,
}

impl Carrier for LocalStep<'_> {
    fn send(&mut self, to: RangeSet, order: Order) {
        self.hosts.send(to, order);
    }

    fn flush(&mut self) {
        self.hosts.flush();
    }

    fn pause(&mut self) {
        self.hosts.pause();
    }

    fn deadline(&self) -> Option<Instant> {
        self.hosts.deadline()
    }

    /// When the job is ended, its own shepherd signals this process, so the keeper's word of that is not needed.
    fn poll(&mut self, now: Instant) -> Vec<(NodeId, Report)> {
        while self.is_heard
            && let Some(message) = self.keeper.poll().transpose()
        {
            match message {
                Ok(ToFront::Signal(signal)) => self.interruptions.push(Interruption::Signal(signal)),
                Ok(ToFront::Meeting(news)) => self.interruptions.push(Interruption::Meeting(news)),
                Ok(ToFront::Released) | Err(_) => {
                    self.is_heard = false;
                    self.poller.remove(&*self.keeper);
                }
                Ok(_) => {}
            }
        }
        self.hosts.poll(now)
    }

    fn interruptions(&mut self) -> Vec<Interruption> {
        std::mem::take(&mut self.interruptions)
    }

    fn pool(&mut self) -> Option<&mut Connection> {
        Some(self.keeper)
    }

    fn conclude(&mut self, verdict: &LaunchVerdict) {
        if std::mem::take(&mut self.is_heard) {
            self.poller.remove(&*self.keeper);
            self.keeper.send(&ToKeeper::Front(FromFront::RanksEnded(verdict.endings.clone())));
            relay::conclude(self.keeper, verdict.status(), String::new());
        }
    }
}

impl AsFd for LocalStep<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
