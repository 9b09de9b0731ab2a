//! Carries out what the wire-up server asks for.

use super::Service;
use muster_message::Report;
use muster_wireup::Effect;

impl Service<'_> {
    pub(super) fn apply_effects(&mut self) {
        for effect in self.server.effects() {
            match effect {
                Effect::Send(id, bytes) => self.clients.send(id, &bytes, &self.base.poller),
                Effect::Close(id) => self.clients.close(id),
                Effect::Report(report) => self.report(Report::Wire(report)),
                Effect::Notice(line) => self.report(Report::Notice(line)),
                Effect::Print(proc, stream, bytes) => self.outputs.print(proc, stream, &bytes),
                Effect::RemoveAtEnd(path) => self.remove_at_end(path),
                Effect::MakeFolder => self.make_folder(),
            }
        }
    }
}
