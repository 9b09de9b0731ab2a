//! Runs a bash script, which stops at its first failure, on the head of a test cluster.

use crate::support::{Ran, Run, Scratch, in_repository};

const PRELUDE: &str = r#"set -eu
await() { until "$@"; do sleep 0.02; done; }
# The processes of the whole cluster that a launch may have left.
leftovers() { ps -e -o stat= -o comm= | awk '$1 !~ /Z/ && $2 ~ /^(muster|ssh$|srun|nap)/ { print $2 }'; }
all_gone() { [ -z "$(leftovers)" ]; }
"#;

fn on(bed: &str, options: &[&str], scratch: &Scratch, script: &str) -> Ran {
    scratch.write("test.sh", format!("{PRELUDE}{script}"));
    let mut command = scratch.command(in_repository(&format!("tests/bed/{bed}")));
    // The bed's own files are not the job's.
    command
        .env_remove("TMPDIR")
        .args(options)
        .args(["--", "env"])
        .arg(format!("TMPDIR={}", scratch.path("tmp").display()));
    command.args(["timeout", "-s", "KILL", "220", "bash", "test.sh"]).ran()
}

/// The hosts are h1, h2 and so on.
pub fn over_ssh(hosts: u32, scratch: &Scratch, script: &str) -> Ran {
    on("ssh-cluster", &["-n", &hosts.to_string()], scratch, script)
}

/// The nodes are n1, n2 and so on.
pub fn under_slurm(nodes: u32, scratch: &Scratch, script: &str) -> Ran {
    on("slurm-cluster", &["-n", &nodes.to_string()], scratch, script)
}
