//! The agent: serves one host, and relays for the agents below it, until the link to its parent ends.

use crate::binary::Binary;
use crate::hub::Hub;
use crate::protocol::{Down, Greeting, HostId, Up};
use crate::{addresses, tree};
use muster_batch::slurm::StepTask;
use muster_io::{HandshakeResult, Heartbeat, Interest, Key, Link, NoiseListener, Poller, wait_for};
use muster_message::{Order, Origin};
use muster_model::{Grace, signal};
use muster_node::machine;
use muster_node::sys::signals::{self, Caught, Signals};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{fs, net::SocketAddr, path::PathBuf};

pub use crate::login::{READY, WRONG_BUILD};

/// An agent that nobody has spoken to ends after this long, even if its link never closes.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// How much later than the front a node may get a batch system's SIGTERM.
const TERMINATION_LAG: Duration = Duration::from_secs(1);

const PARENT: u64 = 0;
const HUB: u64 = 1;
const SIGNALS: u64 = 2;

/// How an agent that a batch system has started finds the root.
#[derive(Debug)]
pub struct Dial {
    pub addresses: Vec<SocketAddr>,
    /// `None` if the key comes on stdin.
    pub key_file: Option<PathBuf>,
    pub who: String,
    /// The host that it was meant for, unless the batch system vouches for that.
    pub meant_for: Option<String>,
    /// Let another agent become the parent.
    pub listens: bool,
    pub step: Option<StepTask>,
}

pub fn is_build(build: &str) -> bool {
    Binary::own().is_ok_and(|own| own.build == build)
}

/// Without `dial`, stdin and stdout are the link.
pub fn run(dial: Option<Dial>) -> io::Result<()> {
    let poller = Poller::new()?;
    let watched: Vec<_> =
        signals::OF_BATCH_SYSTEMS.into_iter().filter(|&number| !signals::is_ignored(number)).collect();
    let (link, key) = match dial {
        Some(dial) => dial_in(dial, &poller).map(|(link, key)| (link, Some(key)))?,
        None => (take_stdio(&poller)?, None),
    };
    let null = fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    // The end of the link is how an agent is told to go, and its parent knows the reason for any other failure.
    let _ = serve(link, key, &Signals::catch(&watched)?, &poller);
    Ok(())
}

fn take_stdio(poller: &Poller) -> io::Result<Link> {
    let input = io::stdin();
    let mut output = io::stdout();
    output.write_all(READY.as_bytes()).and_then(|()| output.flush())?;
    Link::new(input.as_fd().try_clone_to_owned()?, output.as_fd().try_clone_to_owned()?, poller, PARENT)
}

fn dial_in(dial: Dial, poller: &Poller) -> io::Result<(Link, Key)> {
    let Dial { addresses, key_file, who, meant_for, listens, step } = dial;
    let text = key_file.map_or_else(|| io::stdin().lines().next().unwrap_or(Ok(String::new())), fs::read_to_string);
    let key = text
        .and_then(|text| text.parse())
        .map_err(|error| io::Error::other(format!("cannot read the key: {error}")))?;
    let mut noise_listener = NoiseListener::new(key)?;
    let unreachable = |error| {
        io::Error::other(format!("cannot connect back to the launch command ({error}); --iface chooses the network"))
    };
    // Thousands of agents that dial at once may overflow the root's queue.
    let mut root =
        noise_listener.reach_any(&addresses).or_else(|_| noise_listener.reach_any(&addresses)).map_err(unreachable)?;
    let address = listens.then(|| noise_listener.listen(root.socket.local_addr()?.ip())).transpose()?;
    let wrong_host = meant_for.filter(|name| !addresses::is_this_machine(name)).map(|_| machine::host_name());
    root.greet(&Greeting { who, address, wrong_host, step })?;
    let give_up = Instant::now() + LONGEST_WAIT;
    let parent = loop {
        let [from_root, _] =
            wait_for([root.socket.as_fd(), noise_listener.as_fd()], noise_listener.deadline().or(Some(give_up)));
        match noise_listener.poll::<Greeting>(Instant::now()).pop() {
            Some(HandshakeResult::Admitted(channel, _)) => break channel,
            _ if from_root || Instant::now() >= give_up => break root,
            _ => {}
        }
    };
    Ok((parent.into_link(poller, PARENT)?, key))
}

fn serve(mut parent: Link, key: Option<Key>, signals: &Signals, poller: &Poller) -> io::Result<()> {
    let give_up = Instant::now() + LONGEST_WAIT;
    let (host, name, below, agent_config) = loop {
        match parent.receive()? {
            Some(Down::Assign { host, name, below, agent_config }) => break (host, name, below, agent_config),
            None if Instant::now() < give_up => poller.wait(Some(give_up)),
            _ => return Ok(()),
        };
        parent.fill()?;
    };
    let now = Instant::now();
    let settings = agent_config.settings.clone();
    let mut hub = Hub::new(agent_config, false, now)?;
    poller.add(&hub, HUB, Interest::IN)?;
    poller.add(signals, SIGNALS, Interest::IN)?;
    key.map_or(Ok(()), |key| hub.use_key(key))?;
    hub.reach(tree::branches(below, settings.fanout), now);
    hub.serve(&[host], &name);
    let is_for_pool = hub.agent_config().pool.is_some();
    if is_for_pool {
        hub.beat_for_shepherds(now);
    }
    let mut relay = SignalRelay { signals, host, is_batch_task: key.is_some(), is_terminated: false };
    let mut watch = ParentWatch::new(settings.host_timeout, now);
    let ended = forward(&mut parent, &mut hub, &mut relay, &mut watch, poller);
    if is_for_pool && watch.was_given_up(Instant::now()) {
        // The jobs may be running elsewhere by now, where a late checkpoint would do harm.
        let grace = Grace::fixed(Duration::ZERO);
        hub.shepherds.send_to_all(&Order::Stop { signal: signal::KILL, origin: Origin::Failure, grace });
        hub.shepherds.flush();
    }
    relay.await_termination(&mut hub);
    hub.close();
    ended
}

/// Keeps the agent alive through a batch system's signals, and passes them on to the jobs on its host.
struct SignalRelay<'a> {
    signals: &'a Signals,
    host: HostId,
    /// A batch system has started the agent, so every signal is meant for the job.
    is_batch_task: bool,
    is_terminated: bool,
}

impl SignalRelay<'_> {
    /// Gives the message for the parent, if there is one.
    fn pass_on(&mut self, hub: &mut Hub) -> Option<Up> {
        let was_terminated = self.is_terminated;
        while let Some(Caught { signal, from_batch_system, .. }) = self.signals.take() {
            if !self.is_batch_task && !from_batch_system && signal::ENDING.contains(&signal) {
                // The shepherds' own signal may come a moment later, and they would take the closed link for a loss.
                // A pool counts on the short grace of a loss before it starts the job again.
                if signal == signal::TERM && hub.agent_config().pool.is_none() {
                    hub.shepherds.terminate_all();
                }
                signals::suffer(signal);
            }
            self.is_terminated |= signal == signal::TERM;
            hub.shepherds.send_to_all(&Order::Signal { signal, origin: Origin::BatchToAgent });
        }
        (self.is_terminated && !was_terminated).then_some(Up::Terminated(self.host))
    }

    /// When an allocation ends, the front may be killed before this node has had its SIGTERM. The ranks would take that
    /// for a plain loss, and get no time for a checkpoint.
    fn await_termination(&mut self, hub: &mut Hub) {
        if self.is_batch_task && !self.is_terminated && hub.shepherds.has_jobs() {
            wait_for([self.signals.as_fd()], Some(Instant::now() + TERMINATION_LAG));
            self.pass_on(hub);
            hub.shepherds.flush();
        }
    }
}

/// The heartbeat with the parent.
struct ParentWatch {
    heartbeat: Heartbeat<()>,
    timeout: Duration,
    /// When this process last woke from a stop that was as long as the timeout.
    woke_at: Option<Instant>,
}

impl ParentWatch {
    fn new(timeout: Duration, now: Instant) -> Self {
        let mut heartbeat = Heartbeat::new(timeout, now);
        heartbeat.heard(());
        Self { heartbeat, timeout, woke_at: None }
    }

    fn notice_stop(&mut self, now: Instant) {
        if self.heartbeat.stall(now).is_some_and(|stall| stall >= self.timeout) {
            self.woke_at = Some(now);
        }
    }

    /// Whether the link has ended because the parent lost patience while this machine stood still.
    fn was_given_up(&self, now: Instant) -> bool {
        self.woke_at.is_some_and(|at| now < at + 2 * self.timeout)
    }
}

fn forward(
    parent: &mut Link,
    hub: &mut Hub,
    relay: &mut SignalRelay,
    watch: &mut ParentWatch,
    poller: &Poller,
) -> io::Result<()> {
    loop {
        let heartbeat = &mut watch.heartbeat;
        while let Some(message) = parent.receive()? {
            match message {
                Down::Pause => heartbeat.forget(()),
                Down::Beat(beats_ago) => heartbeat.heard_of((), beats_ago),
                _ => _ = heartbeat.heard(()),
            }
            hub.send(message);
        }
        let now = Instant::now();
        hub.silence_above = heartbeat.silence_of(());
        for message in hub.poll(now).iter() {
            parent.send(message);
        }
        if let Some(beat) = heartbeat.beat(now) {
            if !beat.lost.is_empty() {
                return Err(io::ErrorKind::TimedOut.into());
            } else if parent.backlog() == 0 {
                parent.send(&Up::Beat);
            }
        }
        hub.flush();
        parent.flush(poller);
        let deadline = hub.deadline().into_iter().chain([heartbeat.deadline()]).min();
        let ready = poller.wait(deadline);
        watch.notice_stop(Instant::now());
        if ready.contains(&SIGNALS)
            && let Some(message) = relay.pass_on(hub)
        {
            parent.send(&message);
        }
        // A long message counts as a sign of life while it is still coming.
        if ready.contains(&PARENT) && parent.fill()? > 0 {
            watch.heartbeat.heard(());
        }
    }
}
