//! Carries the notes between the pool's launches that meet. Their drivers do the rest.

use super::KeeperCore;
use muster_message::{JobKey, MeetingCall, MeetingNews, PeerId};

impl KeeperCore {
    pub(super) fn serve_meeting(&mut self, key: JobKey, call: MeetingCall) {
        match call {
            MeetingCall::Join => {
                for other in self.meeting.clone() {
                    self.bring_news(key, MeetingNews::Linked(PeerId(other.0)));
                    self.bring_news(other, MeetingNews::Linked(PeerId(key.0)));
                }
                self.meeting.insert(key);
                self.bring_news(key, MeetingNews::Joined);
            }
            MeetingCall::Tell(PeerId(other), note) => {
                self.bring_news(JobKey(other), MeetingNews::Said(PeerId(key.0), note))
            }
        }
    }

    pub(super) fn leave_meeting(&mut self, key: JobKey) {
        if self.meeting.remove(&key) {
            for other in self.meeting.clone() {
                self.bring_news(other, MeetingNews::Left(PeerId(key.0)));
            }
        }
    }

    fn bring_news(&mut self, key: JobKey, news: MeetingNews) {
        let now = self.now;
        self.change(key, |run| run.hear_meeting(news, now));
    }
}
