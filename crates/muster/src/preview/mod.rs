//! The plan, for people and for programs.

use muster_model::{Plan, printable};
use std::io::{self, Write};
use std::os::fd::AsFd;

/// The variables that muster sets to speed up the MPI library's start.
pub type Tuning = [(String, String)];

/// `screen` is where `out` leads, which decides on width and colour.
pub fn picture(out: &mut dyn Write, plan: &Plan, tuning: &Tuning, _screen: &dyn AsFd) -> io::Result<()> {
    for (who, seat) in plan.ranks() {
        let cpus = seat.cpus.as_ref().map_or("unbound".into(), |cpus| format!("CPUs {cpus}"));
        writeln!(out, "rank {} on {}: {cpus}", who.rank, printable(who.host))?;
    }
    tuning.iter().try_for_each(|(name, value)| writeln!(out, "quick start: {name}={}", printable(value)))
}

pub fn json(out: &mut dyn Write, plan: &Plan, tuning: &Tuning, _screen: &dyn AsFd) -> io::Result<()> {
    #[derive(serde::Serialize)]
    struct Row<'a> {
        rank: u32,
        app: u32,
        host: &'a str,
        cpus: Option<String>,
        argv: Vec<String>,
    }
    out.write_all(b"{\"ranks\":[")?;
    for (who, seat) in plan.ranks() {
        let argv =
            plan.programs[who.app.index()].argv_for(&who).iter().map(|word| word.to_string_lossy().into()).collect();
        let cpus = seat.cpus.as_ref().map(ToString::to_string);
        out.write_all(if who.rank.0 == 0 { b"" } else { b"," })?;
        serde_json::to_writer(&mut *out, &Row { rank: who.rank.0, app: who.app.0, host: who.host, cpus, argv })?;
    }
    let tuning: serde_json::Map<_, _> =
        tuning.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
    writeln!(out, "],\"tuning\":{}}}", serde_json::Value::from(tuning))
}
