//! Carries out what the wire-up server asks for.

use super::Service;
use muster_message::{Departure, Proc, Report, Spawn, WireOrder, WireQuestion, WireReport};
use muster_model::Recovery;
use muster_wireup::Effect;
use rustix::process::Signal;
use std::{fs, io, path::Path};

/// The largest hostfile that a spawn may name.
const MAX_HOSTFILE: u64 = 16 << 20;

impl Service<'_> {
    pub(super) fn obey_for_wireup(&mut self, order: WireOrder) {
        let tells_of_failure = matches!(&order, WireOrder::Gone(_, departure) if *departure != Departure::Finished);
        self.server.obey(order);
        // PMI has no events, so Hydra sends this signal, and the library then asks who has died.
        if tells_of_failure && self.setup.recovery == Some(Recovery::Hydra) {
            self.ranks.signal_handlers(|proc| self.server.speaks_pmi(proc), Signal::USR1);
        }
    }

    pub(super) fn apply_effects(&mut self) {
        for effect in self.server.effects() {
            match effect {
                Effect::Send(id, bytes) => self.clients.send(id, &bytes, &self.base.poller),
                Effect::Close(id) => self.clients.close(id),
                Effect::Report(report) => self.forward(report),
                Effect::Notice(line) => self.report(Report::Notice(line)),
                Effect::Print(proc, stream, bytes) => self.outputs.print(proc, stream, &bytes),
                Effect::RemoveAtEnd(path) => self.remove_at_end(path),
                Effect::MakeFolder => self.make_folder(),
            }
        }
    }

    /// Passes a report of the wire-up server on to the job.
    fn forward(&mut self, mut report: WireReport) {
        if let WireReport::Ask { proc, question: WireQuestion::Spawn(spawn), .. } = &mut report {
            self.complete_spawn(*proc, spawn);
        }
        self.report(Report::Wire(report));
    }

    /// Adds to a rank's request for a spawn what only its node knows.
    fn complete_spawn(&self, parent: Proc, spawn: &mut Spawn) {
        let world = &self.worlds[&parent.world];
        let start = Path::new(&self.setup.folder);
        let own_folder =
            start.join(world.programs[world.map.app_of(parent.rank).index()].chdir.as_deref().unwrap_or_default());
        for app in &mut spawn.apps {
            for key in app.info.iter_mut().filter(|key| key.names_hostfile()) {
                // Other launchers count from their own folder, and a program that writes the file from the rank's.
                let own = own_folder.join(&key.value);
                let path = if own.exists() { own } else { start.join(&key.value) };
                key.file = Some(read_hostfile(&path).map(Into::into).map_err(|error| error.to_string()));
            }
            // Open MPI passes its variables on, which would make the quick start look like the user's choice.
            app.env.retain(|(name, value)| !self.quick_start.iter().any(|own| *name == *own.0 && *value == *own.1));
        }
    }
}

/// A pipe would hold up the shepherd.
fn read_hostfile(path: &Path) -> io::Result<Vec<u8>> {
    let file = path.metadata()?;
    if !file.is_file() || file.len() > MAX_HOSTFILE {
        return Err(io::Error::other(format!("it is not a plain file of up to {} MiB", MAX_HOSTFILE >> 20)));
    }
    fs::read(path)
}
