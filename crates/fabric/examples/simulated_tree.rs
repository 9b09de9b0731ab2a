//! Runs the real tree, routers, wire-up servers and job over simulated links, and counts hops and bytes.
//!
//! `cargo run --release -p muster-fabric --example simulated_tree`

use muster_fabric::protocol::{Down, HostId, Up};
use muster_fabric::router::{Hop, Router};
use muster_fabric::tree;
use muster_job::{Action, Job, Launch, LaunchHost};
use muster_message::{JobKey, Order, Proc, Report, Setup, WireOrder, World, WorldId, WorldShare};
use muster_model::{AppId, HostSettings, NodeId, Program, RankBinding, Topology, hostlist};
use muster_wireup::{ConnectionId, Effect, Server, ServerConfig};
use std::collections::VecDeque;
use std::{rc::Rc, time::Instant};

const JOB: JobKey = JobKey(0);
const RANKS_PER_NODE: u32 = 100;

/// An agent with its shepherd, or the root.
struct Branch {
    parent: usize,
    router: Router,
    server: Server,
    /// Over all its links, in both directions.
    bytes: usize,
}

enum Message {
    Down(Down),
    Up(Hop, Up),
}

struct Simulation {
    /// By host, and the root last.
    branches: Vec<Branch>,
    job: Job,
    /// Each with the branch that it comes to, and the links crossed by the chain of messages that it ends.
    queue: VecDeque<(usize, Message, u32)>,
    longest_chain: u32,
    released: u32,
}

fn launch(nodes: u32) -> Launch {
    let names: Vec<_> = (0..nodes).map(|node| format!("node{node}")).collect();
    let topology = Topology::uniform(2, RANKS_PER_NODE / 2, 1);
    let rank_binding = |core| RankBinding { cpus: Some([core].into_iter().collect()), ..RankBinding::default() };
    let share = WorldShare {
        rank_bindings: (0..RANKS_PER_NODE).map(rank_binding).collect(),
        topology,
        ..WorldShare::default()
    };
    let map = (0..nodes * RANKS_PER_NODE).map(|rank| (NodeId(rank / RANKS_PER_NODE), AppId(0))).collect();
    Launch {
        setup: Setup { hosts: hostlist::fold(names.iter().map(String::as_str)), ..Setup::default() },
        world: World { map, programs: vec![Program::default()], ..World::default() },
        shares: vec![share.into(); nodes as usize],
        places: names.into_iter().map(|host| LaunchHost { host, ..LaunchHost::default() }).collect(),
        ..Launch::default()
    }
}

impl Simulation {
    fn new(nodes: u32) -> Self {
        let branch = |node| {
            let server = Server::new(ServerConfig { node: NodeId(node), ..ServerConfig::default() });
            Branch { parent: 0, router: Router::default(), server, bytes: 0 }
        };
        let (branches, job) = ((0..=nodes).map(branch).collect(), Job::start(launch(nodes), Instant::now()));
        let mut simulation = Self { branches, job, queue: VecDeque::new(), longest_chain: 0, released: 0 };
        simulation.grow(nodes as usize, (0..nodes as usize).collect());
        simulation
    }

    fn grow(&mut self, parent: usize, hosts: Vec<usize>) {
        for branch in tree::branches(hosts, HostSettings::default().fanout) {
            self.branches[branch[0]].parent = parent;
            let ready =
                Up::Ready { host: HostId(branch[0] as u32), topology: Box::default(), limits: Default::default() };
            self.queue.push_back((branch[0], Message::Up(Hop::Here, ready), 0));
            self.grow(branch[0], branch[1..].into());
        }
    }

    fn cross(&mut self, from: usize, to: usize, message: Message, chain: u32) {
        let counter = postcard::ser_flavors::Size::default();
        let size = match &message {
            Message::Down(down) => postcard::serialize_with_flavor(down, counter),
            Message::Up(_, up) => postcard::serialize_with_flavor(up, counter),
        };
        let framed = 4 + size.expect("every message can be encoded");
        [from, to].into_iter().for_each(|end| self.branches[end].bytes += framed);
        self.longest_chain = self.longest_chain.max(chain + 1);
        self.queue.push_back((to, message, chain + 1));
    }

    fn drive_job(&mut self, chain: u32) {
        let root = self.branches.len() - 1;
        for action in self.job.actions() {
            let Action::Send(to, order) = action else { continue };
            if let Order::Setup(_) = order {
                let nodes = to.iter().map(|node| (NodeId(node), HostId(node))).collect();
                self.queue.push_back((root, Message::Down(Down::Open { job: JOB, nodes }), chain));
            }
            self.queue.push_back((root, Message::Down(Down::Order { job: JOB, to, order: Rc::new(order) }), chain));
        }
    }

    fn settle(&mut self) {
        while let Some((at, message, chain)) = self.queue.pop_front() {
            match message {
                Message::Up(from, up) => self.branches[at].router.up(from, up),
                Message::Down(down) => {
                    for (hop, part) in self.branches[at].router.down(down) {
                        match (hop, part) {
                            (Hop::Child(child), part) => self.cross(at, child.index(), Message::Down(part), chain),
                            (Hop::Here, Down::Order { order, .. }) => self.obey(at, &order, chain),
                            (Hop::Here, _) => {}
                        }
                    }
                }
            }
            for up in std::mem::take(&mut self.branches[at].router.ups) {
                if at + 1 < self.branches.len() {
                    self.cross(at, self.branches[at].parent, Message::Up(Hop::Child(HostId(at as u32)), up), chain);
                } else if let Up::Report { node, report, .. } = up {
                    self.job.hear(node, report, Instant::now());
                    self.drive_job(chain);
                }
            }
        }
    }

    fn obey(&mut self, at: usize, order: &Order, chain: u32) {
        let server = &mut self.branches[at].server;
        match order {
            Order::World(world) => server.add_world(world),
            Order::Prepare(share) => {
                server.add_ranks(share, false);
                self.report(at, Report::Prepared { world: share.world, port: None }, chain);
            }
            Order::Start { .. } => {
                for local in 0..RANKS_PER_NODE {
                    let proc = Proc::new(0, at as u32 * RANKS_PER_NODE + local);
                    server.open(ConnectionId(local as usize), WorldId(0), Some(proc));
                }
                self.all_ranks_say(at, "cmd=init pmi_version=1 pmi_subversion=1\n");
            }
            // The values have been counted on the links. One machine could not hold every node's copy of them.
            Order::Wire(WireOrder::Release { fence, context, .. }) => {
                server.obey(WireOrder::Release { fence: fence.clone(), context: *context, puts: Vec::new() });
                self.released += server.effects().len() as u32;
            }
            _ => {}
        }
    }

    fn report(&mut self, at: usize, report: Report, chain: u32) {
        let up = Up::Report { job: JOB, node: NodeId(at as u32), report };
        self.queue.push_back((at, Message::Up(Hop::Here, up), chain));
    }

    fn all_ranks_say(&mut self, at: usize, request: &str) {
        let (server, now) = (&mut self.branches[at].server, Instant::now());
        (0..RANKS_PER_NODE).for_each(|local| server.receive(ConnectionId(local as usize), request.as_bytes(), now));
        for effect in server.effects() {
            if let Effect::Report(report) = effect {
                self.report(at, Report::Wire(report), 0);
            }
        }
    }

    /// Runs one phase to its end, and prints what it has cost.
    fn measure(&mut self, phase: &str, begin: impl FnOnce(&mut Self)) {
        self.branches.iter_mut().for_each(|branch| branch.bytes = 0);
        self.longest_chain = 0;
        begin(self);
        self.settle();
        let mut bytes: Vec<_> = self.branches.iter().map(|branch| branch.bytes).collect();
        let (root, nodes) = (bytes.pop().unwrap_or_default(), bytes.len());
        bytes.sort_unstable();
        let (chain, median, most) = (self.longest_chain, bytes[nodes / 2], bytes[nodes - 1]);
        println!("{nodes:>6} {phase:32} {chain:>5} {median:>12} {most:>12} {root:>12}");
    }

    fn fence(&mut self, has_values: bool) {
        for at in 0..self.branches.len() - 1 {
            if has_values {
                let put = format!("cmd=put kvsname=@1 key=node-{at:05} value={:090}\n", 0);
                self.branches[at].server.receive(ConnectionId(0), put.as_bytes(), Instant::now());
            }
            self.all_ranks_say(at, "cmd=barrier_in\n");
        }
    }
}

fn main() {
    println!("Simulated, with {RANKS_PER_NODE} ranks a node. Bytes are those through all links of one node.");
    println!("{:>6} {:32} {:>5} {:>12} {:>12} {:>12}", "nodes", "phase", "hops", "median node", "busiest", "root");
    for nodes in [10, 100, 1000, 10_000] {
        let mut simulation = Simulation::new(nodes);
        simulation.settle();
        simulation.measure("prepare and start", |simulation| simulation.drive_job(0));
        simulation.measure("fence, as in PMIx", |simulation| simulation.fence(false));
        simulation.measure("fence, 100 bytes a node in PMI", |simulation| simulation.fence(true));
        assert_eq!(simulation.released, 2 * nodes * RANKS_PER_NODE, "every rank leaves both fences");
    }
}
