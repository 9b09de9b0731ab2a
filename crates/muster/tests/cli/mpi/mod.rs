//! mpirun, mpiexec and placement.

mod conformance;
mod files;
mod flags;
mod gpus;
mod launch;
mod links;
mod picture;
mod placement;

use crate::support::{Ran, Scratch, in_repository};
use serde_json::Value;

/// Runs `VARIABLES... muster COMMAND --dry-run FLAGS...`, given as a shell line without `muster` and `--dry-run`.
/// The machine is one of those under `tests/conformance/topologies`, or a path in the scratch folder.
fn dry_run(scratch: &Scratch, machine: &str, line: &str) -> Ran {
    let known = in_repository(&format!("tests/conformance/topologies/{machine}.xml"));
    let topology = if known.exists() { known } else { scratch.path(machine) };
    let command = ["mpirun ", "mpiexec ", "run "].into_iter().min_by_key(|name| line.find(name).unwrap_or(usize::MAX));
    let (variables, flags) = line.split_once(command.unwrap()).unwrap();
    scratch.shell(&format!("{variables} $MUSTER {} --dry-run --topology {topology:?} {flags}", command.unwrap()))
}

#[track_caller]
fn ranks(scratch: &Scratch, machine: &str, line: &str) -> Vec<Value> {
    let line = ["mpirun ", "mpiexec ", "run "]
        .into_iter()
        .find(|name| line.contains(name))
        .map_or(line.into(), |name| line.replacen(name, &format!("{name}--json "), 1));
    let plan: Value = serde_json::from_str(&dry_run(scratch, machine, &line).succeeded().stdout).unwrap();
    plan["ranks"].as_array().unwrap().clone()
}

/// Each rank as `HOST:CPUS`, or as `HOST` if it is unbound.
#[track_caller]
fn rank_bindings(scratch: &Scratch, machine: &str, line: &str) -> String {
    let rank_binding = |rank: &Value| {
        [&rank["host"], &rank["cpus"]].iter().filter_map(|part| part.as_str()).collect::<Vec<_>>().join(":")
    };
    ranks(scratch, machine, line).iter().map(rank_binding).collect::<Vec<_>>().join(" ")
}

/// Each rank's host.
#[track_caller]
fn hosts(scratch: &Scratch, line: &str) -> String {
    ranks(scratch, "laptop", line).iter().map(|rank| rank["host"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}
