//! One program of a spawn request, whose directives are turned back into the info keys that they came from.

use super::codec::Unpacker;
use super::value::{Info, kind};
use crate::WireResult;
use muster_message::{SpawnApp, SpawnKey};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// Each directive with the info key that Open MPI makes it of.
const KEYS: [(&str, &str); 17] = [
    ("pmix.pset.nm", "pset"),
    ("pmix.alloc.mkind", "mpi_memory_alloc_kinds"),
    ("pmix.host", "host"),
    ("pmix.hostfile", "hostfile"),
    ("pmix.addhost", "add-host"),
    ("pmix.addhostfile", "add-hostfile"),
    ("pmix.wdir", "wdir"),
    ("pmix.mapby", "map_by"),
    ("pmix.rankby", "rank_by"),
    ("pmix.bindto", "bind_to"),
    ("pmix.ppr", "ppr"),
    ("pmix.mapper", "mapper"),
    ("pmix.prefix", "ompi_prefix"),
    ("pmix.preloadbin", "ompi_preload_binary"),
    ("pmix.preloadfiles", "ompi_preload_files"),
    ("pmix.nonpmi", "ompi_non_mpi"),
    ("pmix.stdin", "ompi_stdin_target"),
];

/// The directives that a spawn may use.
pub const OBEYED: [&str; 11] = [
    "pmix.host",
    "pmix.hostfile",
    "pmix.addhost",
    "pmix.addhostfile",
    "pmix.wdir",
    "pmix.mapby",
    "pmix.rankby",
    "pmix.bindto",
    "pmix.ppr",
    "pmix.pset.nm",
    "pmix.envar.set",
];

pub fn read_app(fields: &mut Unpacker, job_directives: &[Info]) -> WireResult<SpawnApp> {
    let word = |fields: &mut Unpacker| Ok(OsString::from(OsStr::from_bytes(fields.string()?.unwrap_or_default())));
    let program = word(fields)?;
    let arguments = fields.native()?.signed(4).and_then(|count| fields.repeat(count as u64, word))?;
    let assignments = fields.signed(4).and_then(|count| fields.repeat(count as u64, word))?;
    let folder = word(fields)?;
    let count = fields.native()?.signed(4)? as u32;
    let own_directives = fields.size().and_then(|count| fields.repeat(count, Info::read))?;

    let mut app = SpawnApp {
        argv: [program].into_iter().chain(arguments.into_iter().skip(1)).collect(),
        count,
        env: assignments.iter().filter_map(split_assignment).collect(),
        folder: Some(folder).filter(|folder| !folder.is_empty()),
        ..SpawnApp::default()
    };
    let is_overridden = |info: &Info| Info::find(&own_directives, &info.key).is_some() && setting(info).is_none();
    for directive in job_directives.iter().filter(|info| !is_overridden(info)).chain(&own_directives) {
        match setting(directive) {
            Some(setting) => app.env.push(setting),
            None => app.info.extend(key_of(directive)),
        }
    }
    Ok(app)
}

fn split_assignment(assignment: &OsString) -> Option<(OsString, OsString)> {
    let mut parts = assignment.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    Some((parts.next()?.into(), parts.next()?.into()))
}

fn setting(directive: &Info) -> Option<(OsString, OsString)> {
    match directive.value.items() {
        [name, value, _] if directive.key == "pmix.envar.set" => {
            Some((name.as_text()?.into(), value.as_text().unwrap_or_default().into()))
        }
        _ => None,
    }
}

/// `None` for a flag that is off, which asks for nothing.
fn key_of(directive: &Info) -> Option<SpawnKey> {
    let value = match directive.value.as_number() {
        Some(0) if directive.value.kind == kind::BOOL => return None,
        Some(_) if directive.value.kind == kind::BOOL => "true".into(),
        Some(number) => number.to_string(),
        None => String::from_utf8_lossy(directive.value.as_bytes().unwrap_or_default()).into_owned(),
    };
    // This is what Open MPI 4 makes of npernode and pernode.
    if let Some(count) = value.strip_suffix(":n").filter(|_| directive.key == "pmix.ppr") {
        return Some(SpawnKey::new("npernode", count));
    }
    let known = KEYS.iter().find(|(key, _)| *key == directive.key);
    Some(SpawnKey::new(known.map_or(&directive.key, |(_, name)| name), &value))
}
