//! `muster srun`, `muster simulate`, and the resource flags of the other commands.

mod cluster_file;
mod layout;
mod life;
mod multi_prog;
mod parameters;
mod queue;
mod reports;
mod selection;
mod tasks;

use crate::support::{MUSTER, Ran, Run, Scratch, assert_documented, in_repository};
use serde_json::{Value, json};

/// Four nodes of two sockets with four cores each.
const FOUR_NODES: &str = "NodeName=n[1-4] Sockets=2 CoresPerSocket=4 RealMemory=16000\n";
/// Longer than any test looks.
const FOREVER: u32 = 100_000;

fn job(at: u32, runtime: u32, args: &str) -> Value {
    json!({"at": at, "runtime": runtime, "args": Vec::from_iter(args.split_whitespace())})
}

fn simulate_in(scratch: &Scratch, conf: &str, lines: &[Value], options: &[&str]) -> Ran {
    scratch.write("slurm.conf", conf);
    scratch.write("jobs.jsonl", String::from_iter(lines.iter().map(|line| format!("{line}\n"))));
    scratch.muster(&[&["simulate", "--cluster", "slurm.conf", "jobs.jsonl"], options].concat())
}

#[track_caller]
fn simulate(conf: &str, lines: &[Value]) -> Value {
    serde_json::from_str(&simulate_in(&Scratch::new(), conf, lines, &["--json"]).succeeded().stdout).unwrap()
}

/// One field of every job.
fn each(result: &Value, field: &str) -> Value {
    result["jobs"].as_array().unwrap().iter().map(|job| job[field].clone()).collect()
}

/// As in `n1:0-3 gpu[0] n2:4`.
fn held(nodes: &Value) -> String {
    let node = |(name, share): (&String, &Value)| {
        let devices: String =
            share["gres"].as_object().unwrap().iter().map(|(name, indexes)| format!(" {name}{indexes}")).collect();
        format!("{name}:{}{devices}", share["cpus"].as_str().unwrap())
    };
    Vec::from_iter(nodes.as_object().unwrap().iter().map(node)).join(" ")
}

/// What the last of these jobs gets while the others run: its nodes, `waits`, or why it is rejected.
#[track_caller]
fn last_gets(conf: &str, jobs: &[&str]) -> String {
    let lines = Vec::from_iter((0..).zip(jobs).map(|(at, args)| job(at, FOREVER, &format!("--immediate {args}"))));
    let last = &simulate(conf, &lines)["jobs"][jobs.len() - 1];
    match last["rejected"].as_str() {
        Some(reason) => reason.into(),
        None if last["start"].is_null() => "waits".into(),
        None => held(&last["nodes"]),
    }
}

/// A dry run of a command line, in a folder that holds `slurm.conf`.
fn dry_run(scratch: &Scratch, conf: &str, line: &str) -> Ran {
    scratch.write("slurm.conf", conf);
    let words: Vec<&str> = line.split_whitespace().collect();
    scratch.muster(&[&[words[0], "--dry-run", "--json", "--cluster", "slurm.conf"], &words[1..]].concat())
}

/// One field of every rank of a plan, with spaces between.
#[track_caller]
fn column(ran: Ran, field: &str) -> String {
    let plan: Value = serde_json::from_str(&ran.succeeded().stdout).unwrap();
    let show = |rank: &Value| rank[field].as_str().map_or(rank[field].to_string(), Into::into);
    Vec::from_iter(plan["ranks"].as_array().unwrap().iter().map(show)).join(" ")
}

#[test]
fn the_reference_page_matches_the_option_table() {
    assert_documented(&muster_syntax::slurm::SRUN);
}

#[test]
fn every_answer_recorded_from_slurm_is_given() {
    let [check, srun, select] =
        ["check", "srun.jsonl", "select.jsonl"].map(|name| in_repository("tests/conformance").join(name));
    Scratch::new().command("python3").arg(check).arg(MUSTER).args([srun, select]).ran().succeeded();
}
