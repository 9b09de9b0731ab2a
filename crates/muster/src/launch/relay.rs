//! Carries a front's job to the pool's agents, by way of the keeper.

use crate::error::Error;
use crate::front::{self, Carrier, Interruption, LaunchEnd};
use muster_io::Connection;
use muster_job::{CallerContext, Launch, LaunchVerdict, StopCause};
use muster_message::{Order, RangeSet, Report};
use muster_model::{NodeId, Plan, Settings, status};
use muster_pool::protocol::{FromFront, ToFront, ToKeeper};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

/// What a job on the pool's agents takes over from this process.
pub fn caller(plan: &Plan, settings: Settings) -> CallerContext {
    let own = plan.nodes.iter().filter(|node| muster_node::machine::is_own(&node.host));
    CallerContext {
        own_hosts: own.map(|node| node.host.clone()).collect(),
        offers_input: false,
        ..front::caller(settings)
    }
}

/// Waits until the keeper has the verdict, so that the pool's account is never behind the command's status.
pub fn conclude(keeper: &mut Connection, status: u8, message: String) {
    hand_in(keeper, status, message);
    keeper.hang_up();
}

fn hand_in(keeper: &mut Connection, status: u8, message: String) {
    keeper.send(&ToKeeper::Front(FromFront::Concluded(status, message)));
    while !matches!(keeper.receive(), Ok(ToFront::Released) | Err(_)) {}
}

/// Runs the job on nodes that the keeper has granted on this connection.
pub fn drive(launch: Launch, mut keeper: Connection) -> Result<LaunchEnd, Error> {
    try_to_drive(launch, &mut keeper, &mut false)
}

/// As [`drive`]. `waits_again` is set if a node has refused the job, and the keeper will say where else it may start.
pub fn try_to_drive(launch: Launch, keeper: &mut Connection, waits_again: &mut bool) -> Result<LaunchEnd, Error> {
    let hosts = launch.places.iter().map(|place| place.host.clone()).collect();
    keeper.send(&ToKeeper::Front(FromFront::Open { hosts, wants_stacks: launch.supervision.stacks }));
    let mut relay = Relay {
        keeper,
        nodes: launch.places.len() as u32,
        interruptions: Vec::new(),
        is_released: false,
        is_fresh: true,
        waits_again,
    };
    front::run(launch, &mut relay)
}

struct Relay<'a> {
    keeper: &'a mut Connection,
    waits_again: &'a mut bool,
    nodes: u32,
    interruptions: Vec<Interruption>,
    is_released: bool,
    /// Messages may have come in behind the grant.
    is_fresh: bool,
}

impl Carrier for Relay<'_> {
    fn send(&mut self, to: RangeSet, order: Order) {
        self.keeper.send(&ToKeeper::Front(FromFront::Order(to, order)));
    }

    fn flush(&mut self) {
        self.keeper.flush();
    }

    fn pause(&mut self) {
        self.keeper.flush();
    }

    fn deadline(&self) -> Option<Instant> {
        self.is_fresh.then(Instant::now)
    }

    fn poll(&mut self, _now: Instant) -> Vec<(NodeId, Report)> {
        let mut reports = Vec::new();
        self.is_fresh = false;
        while let Some(message) = (!self.is_released).then(|| self.keeper.poll().transpose()).flatten() {
            match message {
                Ok(ToFront::Report(node, report)) => reports.push((node, report)),
                Ok(ToFront::Halt(status, message)) => {
                    self.interruptions.push(Interruption::Halt(StopCause::Halted { status, message }))
                }
                Ok(ToFront::TimeIsUp(status, message)) => {
                    self.interruptions.push(Interruption::TimeLimit(StopCause::Halted { status, message }))
                }
                Ok(ToFront::Meeting(news)) => self.interruptions.push(Interruption::Meeting(news)),
                Ok(ToFront::TryElsewhere) => {
                    *self.waits_again = true;
                    let unsaid = StopCause::Other { status: status::INTERNAL, message: String::new() };
                    self.interruptions.push(Interruption::Halt(unsaid));
                }
                Ok(ToFront::Released) | Err(_) => {
                    *self.waits_again = false;
                    let is_news = |interruption: &Interruption| matches!(interruption, Interruption::Meeting(_));
                    if message.is_err() && self.interruptions.iter().all(is_news) {
                        self.interruptions.push(Interruption::Halt(StopCause::internal("the pool has ended")));
                    }
                    self.is_released = true;
                    self.keeper.hang_up();
                    reports.extend((0..self.nodes).map(|node| (NodeId(node), Report::Done)));
                }
                Ok(_) => {}
            }
        }
        reports
    }

    fn interruptions(&mut self) -> Vec<Interruption> {
        std::mem::take(&mut self.interruptions)
    }

    fn pool(&mut self) -> Option<&mut Connection> {
        Some(self.keeper)
    }

    fn conclude(&mut self, verdict: &LaunchVerdict) {
        if !std::mem::replace(&mut self.is_released, true) {
            *self.waits_again &= !verdict.causes.iter().any(|cause| matches!(cause, StopCause::Signal(_)));
            let conclude = if *self.waits_again { hand_in } else { conclude };
            conclude(self.keeper, verdict.status(), verdict.lines().into_iter().next().unwrap_or_default());
        }
    }
}

impl AsFd for Relay<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.keeper.as_fd()
    }
}
