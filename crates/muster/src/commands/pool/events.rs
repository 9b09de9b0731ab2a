//! `muster events`.

use super::flags::PoolFlags;
use crate::error::Error;
use crate::render::pool as show;
use muster_api::{Change, Cursor, ErrorKind, Events, PoolEvent, Subject};
use muster_model::{printable, status};

/// The flags of `muster events`.
#[derive(clap::Args)]
pub struct EventsOptions {
    /// First print what has happened since the event with this cursor, which --json shows
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,
    #[command(flatten)]
    flags: PoolFlags,
}

fn line(event: &PoolEvent) -> String {
    let change = event.change;
    let text = match &event.subject {
        Some(Subject::Job(row)) => {
            format!("job {} {change} ({}) {}", row.run_id(), row.state.name(), show::remark(row))
        }
        Some(Subject::Node(name)) => format!("node {name} {change}"),
        None => return String::new(),
    };
    format!("{} {}", show::moment(event.time), printable(text.trim_end()))
}

impl EventsOptions {
    /// Ends when the pool does.
    pub fn run(self) -> Result<u8, Error> {
        let folder = self.flags.folder()?;
        let mut controller = self.flags.open()?.into_controller()?;
        let mut event = controller.call(&Events { after: self.after })?;
        self.flags.print(&event, &line(&event))?;
        let error = loop {
            match controller.receive::<PoolEvent>() {
                Ok(next) if next.change == Change::Listening => {}
                Ok(next) => {
                    event = next;
                    self.flags.print(&event, &line(&event))?;
                }
                Err(error) if error.kind == ErrorKind::Busy => {
                    let Ok(again) = self.flags.open()?.into_controller() else { break error };
                    controller = again;
                    controller.send(&Events { after: Some(event.cursor) });
                }
                Err(error) => break error,
            }
        };
        if error.kind == ErrorKind::Stopping {
            return Ok(status::SUCCESS);
        }
        let resume = folder.command(&format!("events --after {}", event.cursor));
        Err(Error::internal(format!("{error}; '{resume}' goes on from here")))
    }
}
