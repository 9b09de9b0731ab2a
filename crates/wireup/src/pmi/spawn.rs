//! The fields of a spawn request, which the two versions spell differently.

use super::text::PmiFields;
use crate::WireResult;
use muster_message::{Spawn, SpawnApp, SpawnKey};
use std::borrow::Cow;

/// The names of the fields. Those that end a numbered series are given without the number.
pub struct Spelling {
    program: &'static str,
    count: &'static str,
    argument: &'static str,
    stored: [&'static str; 2],
    info: [&'static str; 2],
}

pub const V1: Spelling = Spelling {
    program: "execname",
    count: "nprocs",
    argument: "arg",
    stored: ["preput_key_", "preput_val_"],
    info: ["info_key_", "info_val_"],
};

pub const V2: Spelling = Spelling {
    program: "subcmd",
    count: "maxprocs",
    argument: "argv",
    stored: ["ppkey", "ppval"],
    info: ["infokey", "infoval"],
};

impl Spelling {
    /// Adds one program's fields to the request.
    pub fn read(&self, fields: &PmiFields, spawn: &mut Spawn) -> WireResult<()> {
        if spawn.stored.is_empty() {
            spawn.stored = pairs(fields, self.stored).map(|(key, value)| (key.into(), value.into())).collect();
        }
        let argv = [fields.text(self.program)?].into_iter().chain(series(fields, self.argument));
        spawn.apps.push(SpawnApp {
            argv: argv.map(Into::into).collect(),
            count: fields.number(self.count)?,
            info: pairs(fields, self.info).map(|(key, value)| SpawnKey::new(key, value)).collect(),
            deals_hosts: true,
            ..SpawnApp::default()
        });
        Ok(())
    }

    /// Reads a request that holds all its programs, each opened by its name.
    pub fn read_all(&self, fields: &PmiFields) -> WireResult<Spawn> {
        let mut programs = fields.0.chunk_by(|_, next| next.0 != self.program);
        let shared = programs.next().unwrap_or_default();
        let mut spawn = Spawn::default();
        for own in programs {
            self.read(&PmiFields([shared, own].concat()), &mut spawn)?;
        }
        Ok(spawn)
    }
}

fn series<'a>(fields: &'a PmiFields, stem: &'a str) -> impl Iterator<Item = &'a str> {
    let is_numbered = move |key: &str| key.strip_prefix(stem).is_some_and(|number| number.parse::<u32>().is_ok());
    fields.0.iter().filter(move |(key, _)| is_numbered(key)).map(|(_, value): &(_, Cow<str>)| &**value)
}

fn pairs<'a>(fields: &'a PmiFields, [keys, values]: [&'a str; 2]) -> impl Iterator<Item = (&'a str, &'a str)> {
    series(fields, keys).zip(series(fields, values))
}
