//! `muster reserve`.

use super::flags::PoolFlags;
use crate::error::{Error, answer};
use crate::pool::capture::capture;
use crate::pool::client::Pool;
use crate::pool::lookup::folder;
use crate::render::{pool as show, table};
use muster_api::{Reserve, Unreserve};
use muster_model::printable;
use muster_model::resources::{Demand, Queueing};
use muster_pool::micros;
use muster_syntax::pool::{Reading, SUBMIT};
use serde_json::json;
use std::ffi::OsString;

/// The flags of `muster reserve`.
#[derive(clap::Args)]
pub struct ReserveOptions {
    /// What jobs give to --reservation; without a name, the reservations are listed
    name: Option<String>,
    /// End the reservation
    #[arg(long, requires = "name", conflicts_with = "words")]
    delete: bool,
    #[command(flatten)]
    flags: PoolFlags,
    /// What to reserve, in the flags of 'muster submit'; --begin and --time say when and for how long
    #[arg(value_name = "FLAGS", allow_hyphen_values = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

impl ReserveOptions {
    pub fn run(mut self) -> Result<u8, Error> {
        let Some(name) = self.name.take() else { return self.list() };
        if self.delete {
            self.flags.open()?.call(&Unreserve { name: name.clone() })?;
            return self.flags.print(&json!({"name": name}), "");
        }
        if self.words.is_empty() {
            return Err(Error::refused(
                "say what to reserve, as in -n 8; 'muster reserve' alone lists the reservations",
            ));
        }
        self.words.push("reservation".into());
        let queued = match capture(&SUBMIT, &self.words)? {
            Reading::Answer(text) => return answer(|out| out.write_all(text.as_bytes())),
            Reading::Job(queued) => queued,
        };
        let request = &queued.spec.request;
        let timing = Queueing { delay: request.resources.queueing.delay, ..Queueing::default() };
        let has_other_flags = request.resources.queueing != timing
            || queued.spec.key.is_some()
            || queued.spec.input.is_some()
            || queued.batch.waits
            || request.resources.test_only
            || request.preview.dry_run
            || request.placement.mapping.is_some()
            || request.constrains_selection();
        if request.apps.iter().any(|app| app.program.argv.len() > 1) || has_other_flags {
            return Err(Error::refused(
                "a reservation takes only resource flags, as in: muster reserve night -w n1 -n 8 --time 8h",
            ));
        }
        self.flags.json |= request.preview.json;
        let named = queued.pool.as_deref().map(AsRef::as_ref).or(self.flags.pool.as_deref());
        let made = Pool::open(folder(named)?)?.call(&Reserve {
            name,
            delay: request.resources.queueing.delay.map_or(0, micros),
            length: request.supervision.time_limit.map(micros),
            demands: request.apps.iter().map(Demand::of).collect(),
        })?;
        self.flags.print(&made, &format!("{} has {}", printable(&made.name), show::share(&made.nodes)))
    }

    fn list(&self) -> Result<u8, Error> {
        let all = self.flags.open()?.status()?.reservations;
        if self.flags.json {
            return self.flags.print(&json!({"reservations": all}), "");
        }
        let rows = all.into_iter().map(|it| {
            [it.name, show::moment(it.start), it.end.map(show::moment).unwrap_or_default(), show::share(&it.nodes)]
        });
        answer(|out| table::write(out, ["NAME", "START", "END", "RESOURCES"], rows))
    }
}
