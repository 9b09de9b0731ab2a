//! Runs a script of `tests/scripts/cluster` on the head of a test cluster.

use crate::support::{Ran, Run, Scratch, in_repository, script_path};

/// The first word names the script, and the others are its arguments.
fn on(bed: &str, hosts: u32, scratch: &Scratch, words: &[&str]) -> Ran {
    let mut command = scratch.command(in_repository(&format!("tests/bed/{bed}")));
    // The bed's own files are not the job's.
    command
        .env_remove("TMPDIR")
        .args(["-n", &hosts.to_string(), "--", "env"])
        .arg(format!("TMPDIR={}", scratch.path("tmp").display()));
    command.args(["timeout", "-s", "KILL", "220", "bash"]).arg(script_path(&format!("cluster/{}", words[0])));
    command.args(&words[1..]).ran()
}

/// The hosts are h1, h2 and so on.
pub fn over_ssh(hosts: u32, scratch: &Scratch, words: &[&str]) -> Ran {
    on("ssh-cluster", hosts, scratch, words)
}

/// The nodes are n1, n2 and so on.
pub fn under_slurm(nodes: u32, scratch: &Scratch, words: &[&str]) -> Ran {
    on("slurm-cluster", nodes, scratch, words)
}
