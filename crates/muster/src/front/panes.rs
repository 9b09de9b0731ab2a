//! The tmux panes of `muster debug`. Each runs `muster pane`, which carries one rank's terminal to and from the front.

use super::own_links::{LinkEvent, OwnLinks};
use crate::error::Error;
use muster_job::{Job, Launch, StopCause};
use muster_message::{Bytes, Chunk, Order, Proc, Window, WorldId};
use muster_model::{Rank, printable, signal};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{Command, Stdio};

/// The most output that may wait for the panes before the ranks are held up.
const MOST_WAITING: usize = 1 << 20;

/// What a pane tells the front, which answers with the bytes to show.
#[derive(Serialize, Deserialize)]
pub enum FromPane {
    /// The first message, and again at each change.
    Size(Rank, Window),
    Keys(Bytes),
}

#[derive(Default)]
struct Pane {
    link: Option<u64>,
    /// What has come before the pane was there.
    early: Vec<u8>,
}

/// Readable when [`Panes::poll`] has work.
pub struct Panes {
    links: OwnLinks,
    panes: BTreeMap<Rank, Pane>,
}

/// Gives what tmux has printed.
fn tmux(words: &[&str]) -> Result<String, Error> {
    let ran = Command::new("tmux").args(words).stdin(Stdio::null()).output();
    let ran = ran.map_err(|error| Error::refused(format!("cannot run tmux: {error}")))?;
    if !ran.status.success() {
        let said = printable(String::from_utf8_lossy(&ran.stderr).trim());
        return Err(Error::refused(format!(
            "tmux cannot make the panes: {said}; debug fewer ranks, or enlarge the window"
        )));
    }
    Ok(String::from_utf8_lossy(&ran.stdout).trim().into())
}

impl Panes {
    /// Splits the window in which the command runs. `None` if no rank is debugged.
    pub fn open(launch: &Launch) -> Result<Option<Self>, Error> {
        let Some(debugging) = launch.setup.debugging.as_ref().filter(|_| !launch.setup.is_probe) else {
            return Ok(None);
        };
        let ranks = debugging.ranks.iter().flat_map(|&(first, last)| first..=last);
        let panes: BTreeMap<_, _> = ranks.map(|rank| (Rank(rank), Pane::default())).collect();
        let last = launch.world.map.size() - 1;
        if let Some(rank) = panes.keys().find(|rank| rank.0 > last) {
            return Err(Error::refused(format!("rank {rank} cannot be debugged: the last rank is {last}")));
        }
        let name = format!("muster/panes/{}", launch.setup.name);
        let links = OwnLinks::listen(&name).map_err(Error::internal)?;
        let muster = format!("/proc/{}/exe", std::process::id());
        let own = std::env::var("TMUX_PANE").unwrap_or_default();
        let mut made = Vec::<String>::new();
        for &rank in panes.keys() {
            let before = made.last().unwrap_or(&own);
            let split = ["split-window", "-d", "-P", "-F", "#{pane_id}", "-t", before];
            let pane = tmux(&[&split[..], &[&muster, "pane", &name, &rank.to_string()]].concat())?;
            let host = &launch.places[launch.world.map.node_of(rank).index()].host;
            tmux(&["select-layout", "-t", &own, "tiled"])?;
            tmux(&["select-pane", "-t", &pane, "-T", &format!("rank {rank} on {}", printable(host))])?;
            made.push(pane);
        }
        tmux(&["set-option", "-w", "-t", &own, "pane-border-status", "top"])?;
        tmux(&["select-pane", "-t", &made[0]])?;
        Ok(Some(Self { links, panes }))
    }

    pub fn shows(&self, proc: Proc) -> bool {
        proc.world == WorldId(0) && self.panes.contains_key(&proc.rank)
    }

    pub fn show(&mut self, chunk: Chunk) {
        match self.panes.get_mut(&chunk.proc.rank) {
            Some(Pane { link: Some(token), .. }) => self.links.send(*token, &Bytes::from(chunk.bytes)),
            Some(pane) => pane.early.extend(chunk.bytes),
            None => {}
        }
    }

    pub fn has_room(&self) -> bool {
        self.links.backlog() + self.panes.values().map(|pane| pane.early.len()).sum::<usize>() < MOST_WAITING
    }

    fn rank_at(&self, token: u64) -> Option<Rank> {
        self.panes.iter().find(|(_, pane)| pane.link == Some(token)).map(|(&rank, _)| rank)
    }

    pub fn poll(&mut self, job: &mut Job) {
        for event in self.links.poll() {
            match event {
                LinkEvent::Said(token, FromPane::Size(rank, size)) => {
                    let Some(pane) = self.panes.get_mut(&rank) else { continue };
                    pane.link = Some(token);
                    self.links.send(token, &Bytes::from(std::mem::take(&mut pane.early)));
                    job.broadcast(Order::Pane(rank, size));
                }
                LinkEvent::Said(token, FromPane::Keys(keys)) => {
                    self.rank_at(token).into_iter().for_each(|rank| job.broadcast(Order::Keys(rank, keys.to_vec())));
                }
                LinkEvent::Closed(token) => {
                    let has_ended =
                        |rank| job.verdict().endings.iter().any(|it| it.proc == Proc { world: WorldId(0), rank });
                    if let Some(rank) = self.rank_at(token).filter(|&rank| !has_ended(rank) && !job.is_stopping()) {
                        let status = muster_message::Exit::Signal(signal::HUP).status();
                        job.fail(StopCause::Other {
                            status,
                            message: format!("the pane of rank {rank} has been closed"),
                        });
                    }
                }
                LinkEvent::Opened(_) => {}
            }
        }
    }
}

impl AsFd for Panes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.links.as_fd()
    }
}
