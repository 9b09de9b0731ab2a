//! The agent: serves one host, and relays for the agents below it, until the link to its parent ends.

use crate::binary::Binary;
use crate::gate::{Gate, Key, Passage};
use crate::hub::Hub;
use crate::login::READY;
use crate::protocol::{Down, Greeting, Up};
use crate::pulse::{Metronome, Silence};
use crate::tree;
use muster_node::{Interest, Link, Poller, wait_for};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{fs, net::SocketAddr, path::PathBuf};

pub use crate::login::WRONG_BUILD;

/// An agent that nobody has spoken to ends after this long, even if its link never closes.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// How an agent that a batch system has started finds the root.
#[derive(Debug)]
pub struct Dial {
    pub addresses: Vec<SocketAddr>,
    /// `None` if the key comes on stdin.
    pub key_file: Option<PathBuf>,
    pub who: String,
    /// Let another agent become the parent.
    pub listens: bool,
}

pub fn is_build(build: &str) -> bool {
    Binary::own().is_ok_and(|own| own.build == build)
}

/// Without `dial`, stdin and stdout are the link.
pub fn run(dial: Option<Dial>) -> io::Result<()> {
    let poller = Poller::new()?;
    let (link, key) = match dial {
        Some(dial) => dial_in(dial, &poller).map(|(link, key)| (link, Some(key)))?,
        None => (take_stdio(&poller)?, None),
    };
    let null = fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    // Ranks start here when their own folder is missing on this host.
    std::env::home_dir().into_iter().for_each(|home| _ = std::env::set_current_dir(home));
    // The end of the link is how an agent is told to go, and its parent knows the reason for any other failure.
    let _ = serve(link, key, &poller);
    Ok(())
}

fn take_stdio(poller: &Poller) -> io::Result<Link> {
    let (input, mut output) = (io::stdin(), io::stdout());
    output.write_all(READY.as_bytes()).and_then(|()| output.flush())?;
    Link::new(input.as_fd().try_clone_to_owned()?, output.as_fd().try_clone_to_owned()?, poller, 0)
}

fn dial_in(Dial { addresses, key_file, who, listens }: Dial, poller: &Poller) -> io::Result<(Link, Key)> {
    let text = key_file.map_or_else(|| io::stdin().lines().next().unwrap_or(Ok(String::new())), fs::read_to_string);
    let key = text
        .and_then(|text| text.parse())
        .map_err(|error| io::Error::other(format!("cannot read the key: {error}")))?;
    let mut gate = Gate::new(key)?;
    let unreachable =
        |error| io::Error::other(format!("cannot dial muster's front ({error}); --iface chooses the network"));
    // Thousands of agents that dial at once may overflow the root's queue.
    let mut root = gate.reach_any(&addresses).or_else(|_| gate.reach_any(&addresses)).map_err(unreachable)?;
    let address = listens.then(|| gate.listen(root.socket.local_addr()?.ip())).transpose()?;
    root.greet(&Greeting { who, address })?;
    let give_up = Instant::now() + LONGEST_WAIT;
    let parent = loop {
        let [from_root, _] = wait_for([root.socket.as_fd(), gate.as_fd()], gate.deadline().or(Some(give_up)));
        match gate.poll::<Greeting>(Instant::now()).pop() {
            Some(Passage::Admitted(channel, _)) => break channel,
            _ if from_root || Instant::now() >= give_up => break root,
            _ => {}
        }
    };
    Ok((parent.into_link(poller, 0)?, key))
}

fn serve(mut parent: Link, key: Option<Key>, poller: &Poller) -> io::Result<()> {
    let give_up = Instant::now() + LONGEST_WAIT;
    let (host, below, terms) = loop {
        match parent.receive()? {
            Some(Down::Assign { host, below, terms }) => break (host, below, terms),
            None if Instant::now() < give_up => poller.wait(Some(give_up)),
            _ => return Ok(()),
        };
        parent.fill()?;
    };
    let (now, settings) = (Instant::now(), terms.settings.clone());
    let mut hub = Hub::new(terms, false, now)?;
    poller.add(&hub, 1, Interest::IN)?;
    key.map_or(Ok(()), |key| hub.use_key(key))?;
    hub.reach(tree::branches(below, settings.fanout), now);
    hub.serve(&[host]);
    let ended = relay(&mut parent, &mut hub, Metronome::new(settings.host_timeout, now), poller);
    hub.close();
    ended
}

fn relay(parent: &mut Link, hub: &mut Hub, mut metronome: Metronome, poller: &Poller) -> io::Result<()> {
    // `None` while the parent has paused.
    let mut silence = Some(Silence::default());
    loop {
        while let Some(message) = parent.receive()? {
            silence = (message != Down::Pause).then(Silence::default);
            hub.send(message);
        }
        let now = Instant::now();
        hub.poll(now).iter().for_each(|message| parent.send(message));
        if metronome.beats(now) {
            if silence.as_mut().is_some_and(Silence::is_fatal_after_beat) {
                return Err(io::ErrorKind::TimedOut.into());
            } else if parent.backlog() == 0 {
                parent.send(&Up::Beat);
            }
        }
        hub.flush();
        parent.flush(poller);
        let deadline = hub.deadline().into_iter().chain([metronome.deadline()]).min();
        // A long message counts as a sign of life while it is still coming.
        if poller.wait(deadline).contains(&0) && parent.fill()? > 0 {
            silence = Some(Silence::default());
        }
    }
}
