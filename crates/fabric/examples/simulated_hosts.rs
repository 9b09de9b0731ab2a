//! Stands in for ssh, and pretends to be the agent that it should start, with all the hosts below that one. A real front
//! can so be tried with 10,000 hosts on one machine. Link it as `ssh` into a folder on `PATH`.
//!
//! The pretended ranks end at once, unless their command is `flood LINES`. Then they meet in a fence, into which each
//! node puts a key, and after it each writes so many lines of 80 bytes, as far as its node's credit goes.

use muster_fabric::protocol::{Down, HostId, Up};
use muster_fabric::router::{Hop, Router};
use muster_io::{Link, Poller};
use muster_message::{
    Chunk, Ending, Exit, FenceArrival, FenceId, FenceKey, JobKey, Order, Phase, Proc, Procs, RangeSet,
};
use muster_message::{Report, Usage, WireOrder, WireReport, World};
use muster_model::{Identity, NodeId, Stream, Topology, hostlist};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::os::fd::AsFd;

/// As many as a rank's buffer holds.
const LINES_PER_CHUNK: u32 = 51;
/// The link is given no more while this much waits in it.
const MOST_BACKLOG: usize = 1 << 20;

#[derive(Default)]
struct Node {
    credit: i64,
    /// The ranks that run, each with the lines that it has written.
    running: VecDeque<(Proc, u32)>,
}

#[derive(Default)]
struct Branch {
    router: Router,
    job: JobKey,
    world: World,
    /// The lines that each rank writes.
    lines: Option<u32>,
    all_nodes: RangeSet,
    nodes: BTreeMap<NodeId, Node>,
    /// The nodes that may have something to write.
    busy: VecDeque<NodeId>,
}

impl Branch {
    fn report(&mut self, node: NodeId, report: Report) {
        self.router.up(Hop::Here, Up::Report { job: self.job, node, report });
    }

    fn hear(&mut self, message: Down) {
        if let Down::Assign { host, below, .. } = &message {
            let hosts: Vec<HostId> = [*host].into_iter().chain(below.iter().map(|target| target.host)).collect();
            for host in hosts {
                let topology = Box::new(Topology::uniform(2, 64, 2));
                self.router.up(Hop::Here, Up::Ready { host, topology, limits: Default::default() });
            }
        }
        for (_, part) in self.router.down(message) {
            let Down::Order { job, to, order } = part else { continue };
            self.job = job;
            self.take_note(&order);
            for node in to.iter().map(NodeId) {
                self.obey(node, &order);
            }
        }
    }

    /// What is the same for all nodes.
    fn take_note(&mut self, order: &Order) {
        match order {
            Order::Setup(setup) => self.all_nodes = (0..hostlist::expand(&setup.hosts).unwrap().len() as u32).into(),
            Order::World(world) => {
                let words = world.programs.last().unwrap().argv_for(&Identity::default());
                self.lines = (words[0] == "flood").then(|| words[1].to_str().unwrap().parse().unwrap());
                self.world = (**world).clone();
            }
            _ => {}
        }
    }

    fn obey(&mut self, id: NodeId, order: &Order) {
        let node = self.nodes.entry(id).or_default();
        match order {
            Order::Setup(setup) => node.credit = setup.credit.into(),
            Order::Prepare(share) => {
                node.running = self.world.map.ranks_on(id).map(|rank| (Proc { world: share.world, rank }, 0)).collect();
                self.report(id, Report::Prepared { world: share.world, port: None });
            }
            Order::Start { .. } if self.lines.is_some() => self.enter_fence(id),
            Order::Start { .. } => self.busy.push_back(id),
            Order::Wire(WireOrder::Release { puts, .. }) => {
                assert_eq!(puts.len(), self.all_nodes.len() as usize, "the fence brings every node's key");
                self.busy.push_back(id);
            }
            Order::Credit(credit) => {
                self.busy.extend((node.credit <= 0).then_some(id));
                node.credit += i64::from(*credit);
            }
            Order::Finish => self.report(id, Report::Done),
            _ => {}
        }
    }

    fn enter_fence(&mut self, id: NodeId) {
        let members = Procs::of(self.world.id, (0..self.world.map.size()).into());
        let arrival = FenceArrival {
            fence: FenceId { key: FenceKey { members, purpose: FenceKey::BARRIER.into() }, round: 0 },
            nodes: self.all_nodes.clone(),
            arrived: RangeSet::one(id.0),
            puts: vec![(format!("node-{:05}", id.0), "a".repeat(90))],
        };
        self.report(id, Report::Wire(WireReport::Arrived(arrival)));
    }

    /// Lets the node's next rank write a chunk, or end.
    fn work(&mut self, id: NodeId) {
        let node = self.nodes.get_mut(&id).expect("a busy node is known");
        if node.credit <= 0 {
            return;
        }
        let Some((proc, written)) = node.running.pop_front() else { return };
        let next = self.lines.unwrap_or(0).min(written + LINES_PER_CHUNK);
        let report = if written < next {
            let mut bytes = Vec::new();
            for line in written..next {
                let _ = writeln!(bytes, "{:9} {line:9} {}", proc.rank.0, &"x".repeat(59));
            }
            node.credit -= bytes.len() as i64;
            node.running.push_back((proc, next));
            Report::Output(Chunk { proc, stream: Stream::Stdout, bytes, unfinished: false, label: Vec::new() })
        } else {
            let (exit, phase, usage) = (Exit::Code(0), Phase::Finalized, Usage::default());
            Report::Ended(Ending { proc, pid: 1, exit, phase, links_mpi: false, was_stopped: false, usage })
        };
        self.busy.extend((node.credit > 0).then_some(id));
        self.report(id, report);
    }
}

fn main() -> io::Result<()> {
    let (input, mut output) = (io::stdin(), io::stdout());
    // The script for the host's shell is in the pipe, and nothing follows until the agent has spoken.
    rustix::io::read(&input, &mut [0; 1 << 16])?;
    output.write_all(muster_fabric::agent::READY.as_bytes()).and_then(|()| output.flush())?;
    let poller = Poller::new()?;
    let mut link = Link::new(input.as_fd().try_clone_to_owned()?, output.as_fd().try_clone_to_owned()?, &poller, 0)?;
    let mut branch = Branch::default();
    while link.fill().is_ok() {
        while let Some(message) = link.receive()? {
            if matches!(message, Down::Beat { .. }) {
                link.send(&Up::Beat);
            }
            branch.hear(message);
        }
        loop {
            for message in branch.router.ups.drain(..) {
                link.send(&message);
            }
            if link.backlog() >= MOST_BACKLOG {
                break;
            }
            let Some(node) = branch.busy.pop_front() else { break };
            branch.work(node);
        }
        link.flush(&poller);
        if link.backlog() > 0 || branch.busy.is_empty() {
            poller.wait(None);
        }
    }
    Ok(())
}
