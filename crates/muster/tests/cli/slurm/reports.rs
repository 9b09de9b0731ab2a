//! What `muster simulate` reads and prints.

use super::{FOUR_NODES, each, job, simulate_in};
use crate::support::{Run, Scratch};
use serde_json::{Value, json};

#[test]
fn the_summary_gives_utilisation_waits_and_makespan() {
    let lines = [job(0, 600, "-n32"), job(0, 600, "-n16"), job(0, 1, "-N5"), job(0, 1, "--hold")];
    let ran = simulate_in(&Scratch::new(), FOUR_NODES, &lines, &[])
        .succeeded()
        .said("jobs.jsonl:3: job 3 is rejected: it can never run");
    let expected = "\
cluster      4 nodes, 32 CPUs; select/cons_tres with CR_CORE
jobs         2 completed, 1 rejected, 1 unfinished
makespan     0:20:00
utilisation  75.0%
wait         mean 0:05:00, median 0 s, 95% within 0:10:00, longest 0:10:00
queue        1.5 jobs on average
job 4 never ends: it is held
";
    assert_eq!(ran.stdout, expected);
}

#[test]
fn it_finds_how_many_nodes_a_sweep_needs() {
    let sweep = |options| {
        simulate_in(&Scratch::new(), FOUR_NODES, &[job(0, 600, "-n4 --array=1-100")], options).succeeded().stdout
    };
    assert!(sweep(&["--within", "1h"]).ends_with("It takes 9 nodes to finish within 1:00:00.\n"));
    assert!(sweep(&["--within", "5"]).ends_with("More nodes do not get every job done within 0:05:00.\n"));
    let compared: Value = serde_json::from_str(&sweep(&["--nodes", "1,50", "--json"])).unwrap();
    assert_eq!([0, 1].map(|trial| compared["trials"][trial]["makespan"].clone()), [30_000, 600]);
}

#[test]
fn exact_limits_let_backfill_plan() {
    let lines = [job(0, 100, "-n24"), job(1, 100, "-n32"), job(2, 50, "-n8")];
    let starts = |options| {
        each(&serde_json::from_str(&simulate_in(&Scratch::new(), FOUR_NODES, &lines, options).stdout).unwrap(), "start")
    };
    assert_eq!(
        (starts(&["--json"]), starts(&["--json", "--exact-limits"])),
        (json!([0, 100, 200]), json!([0, 100, 2]))
    );
}

#[test]
fn a_standard_workload_trace_is_replayed() {
    let scratch = Scratch::new();
    scratch.write("slurm.conf", FOUR_NODES);
    let rest = "1 1 1 1 1 -1 -1 -1";
    scratch.write("trace.swf", format!("; MaxProcs: 32\r\n1 0 0 100 24 -1 -1 24 200 -1 {rest}\r\n2 5 0 50 32 -1 -1 -1 -1 -1 {rest}\r\n3 9 0 10.5 8 -1 -1 8 60 -1 {rest}\r\n4 9 0 -1 -1 -1 -1 -1 -1 -1 {rest}\r\n"));
    let ran = scratch
        .muster(&["simulate", "--json", "--cluster", "slurm.conf", "trace.swf"])
        .succeeded()
        .said("trace.swf:5: job 4 is rejected");
    assert_eq!(each(&serde_json::from_str(&ran.stdout).unwrap(), "end"), json!([100, 150, 19.5, null]));
}

#[test]
fn the_timeline_is_well_formed_and_has_a_box_for_each_stretch_of_cpus() {
    let scratch = Scratch::new();
    simulate_in(
        &scratch,
        "NodeName=n1 Sockets=2 CoresPerSocket=2\n",
        &[job(0, 10, "-n2"), json!({"runtime": 30, "args": ["-n4"], "fails": true})],
        &["--svg", "out.svg"],
    )
    .succeeded();
    let script = "import xml.etree.ElementTree as t\nfor g in t.parse('out.svg').findall('{*}g'): print(g[0].text, [r.get('width') for r in g[1:]])";
    let drawn = scratch.command("python3").args(["-c", script]).ran().succeeded();
    let boxes = ["job 1: 0 s to 10 s, completed ['250.00', '250.00']", "job 2: 10 s to 40 s, failed ['750.00']"];
    assert_eq!(drawn.lines(), boxes);
    let picture = scratch.read("out.svg");
    let has_label = |text: &str| picture.contains(&format!(">{text}</text>"));
    assert!(["n1", "2", "35", "Time, in seconds", "completed", "failed"].into_iter().all(has_label), "{picture}");
    assert!(!has_label("timed out"));
}

#[test]
fn a_bad_line_stops_it_with_its_place() {
    let cases = [
        (json!({"runtme": 1}), "did you mean \"runtime\"?"),
        (json!({"colour": 1}), "a job has \"at\", \"runtime\", \"args\""),
        (json!({"runtime": 1, "args": "-n4"}), "\"args\" must be a list of strings"),
        (json!({"event": "hold", "job": -1}), "\"job\" must be a whole number"),
        (json!([{"runtime": 1}]), "the line is a list"),
        (json!({"at": 1}), "a job needs a \"runtime\""),
        (json!({"runtime": -1}), "expected seconds from 0"),
        (json!({"event": "suspend"}), "this event needs \"job\""),
        (json!({"event": "explode"}), "there is no event \"explode\""),
    ];
    for (line, problem) in cases {
        simulate_in(&Scratch::new(), FOUR_NODES, &[job(0, 1, ""), line], &[])
            .ended_with(2)
            .said(problem)
            .said("jobs.jsonl:2");
    }
}
