//! Where one user's launches on this machine meet.
//!
//! A launch that joins listens first, and then connects to all that listen. So of two that join at once, at least one
//! finds the other.

use super::own_links::{LinkEvent, OwnLinks};
use crate::inspection;
use muster_message::{MeetingCall, MeetingNews, PeerId};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

/// Readable when [`MachineMeeting::poll`] has work.
pub struct MachineMeeting(OwnLinks);

impl MachineMeeting {
    /// Carries out the job's call, and gives the news that follow from it at once.
    pub fn serve(meeting: &mut Option<Self>, call: MeetingCall, job: &str) -> io::Result<Vec<MeetingNews>> {
        if let MeetingCall::Tell(PeerId(token), note) = call {
            meeting.iter_mut().for_each(|Self(links)| links.send(token, &note));
            return Ok(Vec::new());
        }
        // The number goes up whenever the notes change.
        let prefix = format!("muster/meeting-1/{}/", rustix::process::geteuid().as_raw());
        let own_name = format!("{prefix}{job}");
        let Self(links) = meeting.insert(Self(OwnLinks::listen(&own_name)?));
        let tokens = inspection::connect_to_all(&prefix, &own_name)?.into_iter().filter_map(|(_, it)| links.add(it));
        Ok(tokens.map(|token| MeetingNews::Linked(PeerId(token))).chain([MeetingNews::Joined]).collect())
    }

    pub fn poll(&mut self) -> Vec<MeetingNews> {
        let news = |event| match event {
            LinkEvent::Opened(token) => MeetingNews::Linked(PeerId(token)),
            LinkEvent::Said(token, note) => MeetingNews::Said(PeerId(token), note),
            LinkEvent::Closed(token) => MeetingNews::Left(PeerId(token)),
        };
        self.0.poll().into_iter().map(news).collect()
    }
}

impl AsFd for MachineMeeting {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
