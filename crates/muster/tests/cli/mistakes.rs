//! What a newcomer types by habit or by accident.

use crate::support::Scratch;

#[test]
fn help_for_a_launch_command_is_its_own() {
    let scratch = Scratch::new();
    for command in ["run", "mpirun", "mpiexec", "srun", "submit"] {
        assert_eq!(scratch.muster(&["help", command]).succeeded().stdout, scratch.muster(&[command, "--help"]).stdout);
    }
}

#[test]
fn slips_on_the_command_line_start_nothing() {
    let scratch = Scratch::new();
    for (words, said) in [
        ("-n 2 touch ran", "as in: muster run -n 2 touch ran"),
        ("/bin/touch ran", "as in: muster run /bin/touch ran"),
        ("srun --probe touch ran", "add --dry-run"),
        ("run --json touch ran", "add --dry-run"),
        ("run -x PATH touch ran", "-x excludes nodes here"),
        ("run --launcher fork --host a,b -n 8 touch ran", "a name alone has one slot"),
    ] {
        scratch.muster(&words.split(' ').collect::<Vec<_>>()).ended_with(2).said(said);
    }
    assert!(!scratch.path("ran").exists());
}

#[test]
fn a_script_that_cannot_start_is_refused_before_any_rank_and_by_the_doctor() {
    let scratch = Scratch::new();
    for (text, status, said) in [
        ("#!/bin/sh\r\n", 127, "ends with a CR"),
        ("#!/usr/bin/env sh\r\n", 127, "ends with a CR"),
        ("#! /bin/shx -e\n", 127, "'/bin/shx', which is missing"),
        ("\u{feff}#!/bin/sh\n", 126, "byte order mark"),
    ] {
        scratch.script("job", text);
        scratch.muster(&["run", "touch", "ran", ":", "./job"]).ended_with(status).said(said);
        assert!(scratch.muster(&["doctor", "./job"]).ended_with(1).stdout.contains(said));
    }
    assert!(!scratch.path("ran").exists());
}

#[test]
fn slips_in_a_simulation_are_named() {
    let scratch = Scratch::new();
    for (node, job, status, said) in [
        ("CoresPerSockt=4", r#"{"runtime":1}"#, 2, "did you mean 'CoresPerSocket'"),
        ("Cores=4", r#"{"runtime":1}"#, 2, "write CoresPerSocket"),
        ("Port=6818", r#"{"runtime":"10m"}"#, 2, "must be a number of seconds"),
        ("Port=6818", "{'runtime':1}", 2, "double quotes"),
        ("Port=6818", r#"{"runtime":1,"#, 2, "ends before its object does"),
        ("Port=6818", r#"{"runtime":1,"runtime":2}"#, 2, "is given twice"),
        ("Port=6818", r#"{"runtime":1,"args":["--nodse=4"]}"#, 0, "did you mean '--nodes'"),
    ] {
        scratch.write("slurm.conf", format!("DefMemPerGPU=1\nNodeName=n1 {node}\n"));
        scratch.write("jobs", job);
        scratch.muster(&["simulate", "--cluster=slurm.conf", "--nodes=1,2", "jobs"]).ended_with(status).said(said);
    }
}
