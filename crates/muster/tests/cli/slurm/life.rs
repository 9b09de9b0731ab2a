//! The changes in a job's life, and in the cluster's, as events of a workload.

use super::{each, held, job, simulate, simulate_in};
use crate::support::Scratch;
use serde_json::{Value, json};

const TWO_NODES: &str =
    "SelectTypeParameters=CR_Core_Memory\nDefMemPerNode=100\nNodeName=n[1-2] CPUs=2 RealMemory=1000\n";

fn event(at: u32, name: &str, job: u32) -> Value {
    json!({"at": at, "event": name, "job": job})
}

#[test]
fn a_job_begins_out_of_turn_becomes_ready_and_finishes_early() {
    let slow = json!({"runtime": 100, "startup": 50, "args": ["--hold"]});
    let result = simulate(
        TWO_NODES,
        &[slow, event(5, "begin", 1), event(6, "suspend", 1), event(7, "ready", 1), event(9, "finish", 1)],
    );
    let history = Value::from_iter(
        result["jobs"][0]["history"].as_array().unwrap().iter().map(|it| json!([it["at"], it["change"]])),
    );
    assert_eq!(history, json!([[5, "start"], [7, "ready"], [9, "end"]]));
    assert_eq!(result["refused_events"], json!([{"line": 3, "reason": "job 1 is still starting"}]));
}

#[test]
fn a_suspended_job_frees_its_cpus_and_keeps_its_memory() {
    let totals = json!({"at": 10, "event": "totals"});
    let lines = [job(0, 20, "-n4"), event(10, "suspend", 1), totals, job(11, 30, "-n4"), event(15, "resume", 1)];
    let result = simulate(TWO_NODES, &lines);
    assert_eq!(
        result["totals"][0]["nodes"]["n1"],
        json!({"cpus": [0, 2], "mem": [100, 1000], "gres": {}, "drained": false})
    );
    assert_eq!(each(&result, "end"), json!([51, 41]));
}

#[test]
fn a_job_that_yields_rests_for_one_slice() {
    assert_eq!(each(&simulate(TWO_NODES, &[job(0, 20, ""), event(10, "yield", 1)]), "end"), json!([50]));
}

#[test]
fn a_job_takes_over_another_gives_up_a_node_and_lowers_its_memory() {
    let lines = [
        job(0, 100, "-n2 --mem=900"),
        job(0, 10, "-n2 --mem=900"),
        json!({"at": 5, "event": "take-over", "job": 1, "from": 2}),
        job(6, 100, "-n2"),
        json!({"at": 20, "event": "give-up-node", "job": 1, "node": "n1"}),
        json!({"at": 30, "event": "lower-memory", "job": 1, "mem": 300}),
    ];
    let result = simulate(TWO_NODES, &lines);
    let history = &result["jobs"][0]["history"];
    assert_eq!([0, 1, 2].map(|step| held(&history[step]["nodes"])), ["n1:0-1", "n1:0-1 n2:0-1", "n2:0-1"]);
    assert_eq!(history[3]["nodes"]["n2"]["mem"], 300);
    assert_eq!((&result["jobs"][1]["state"], &result["jobs"][2]["start"]), (&json!("taken-over"), &json!(20)));
}

#[test]
fn a_lost_node_requeues_its_jobs_and_a_drained_one_finishes_them() {
    let on_node = |at, name: &str, node: &str| json!({"at": at, "event": name, "node": node});
    let lines = [
        job(0, 50, ""),
        job(0, 50, "--no-requeue"),
        job(0, 50, "-n2"),
        on_node(10, "drain", "n2"),
        on_node(10, "lose", "n1"),
        on_node(70, "restore", "n2"),
    ];
    let result = simulate(TWO_NODES, &lines);
    assert_eq!(
        (each(&result, "state"), each(&result, "end")),
        (json!(["completed", "node-lost", "completed"]), json!([120, 10, 50]))
    );
}

#[test]
fn the_configuration_changes_while_jobs_run() {
    let scratch = Scratch::new();
    scratch.write("linear.conf", "SelectType=select/linear\nNodeName=n[1-3] CPUs=2 RealMemory=1000\n");
    scratch.write("more.conf", "NodeName=m1 CPUs=2\n");
    let change = |at, name: &str, file: &str| json!({"at": at, "event": name, "cluster": file});
    let lines = [
        job(0, 100, ""),
        change(1, "reconfigure", "linear.conf"),
        job(2, 100, "-N2"),
        job(3, 100, ""),
        change(9, "join", "more.conf"),
    ];
    let result: Value =
        serde_json::from_str(&simulate_in(&scratch, TWO_NODES, &lines, &["--json"]).succeeded().stdout).unwrap();
    assert_eq!([0, 1, 2].map(|job| held(&result["jobs"][job]["nodes"])), ["n1:0", "n2:0-1 n3:0-1", "m1:0-1"]);
    assert_eq!(each(&result, "start"), json!([0, 2, 9]));
}
