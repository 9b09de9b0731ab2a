//! Absurd sizes are refused in little memory, with a short message that names the limit.

use crate::support::{MUSTER, Run, Scratch};

/// `file` becomes the file `f`. Variables may come ahead of `muster`, as in a shell.
#[track_caller]
fn assert_refused(command: &str, file: &str, reason: &str) {
    let scratch = Scratch::new();
    scratch.write("f", file);
    scratch.write("one-node", "NodeName=n");
    scratch.write("one-job", r#"{"runtime":1}"#);
    let words = command.split_whitespace().map(|word| if word == "muster" { MUSTER } else { word });
    let ran = scratch.command("prlimit").args(["--as=1073741824", "--cpu=60", "env"]).args(words).ran();
    let ran = ran.ended_with(2).said(reason);
    assert!(ran.stderr.len() < 4000, "{} bytes", ran.stderr.len());
}

#[test]
fn counts_in_flags() {
    for dialect in ["run", "mpirun", "mpiexec", "srun", "submit"] {
        assert_refused(&format!("muster {dialect} -n 99999999999 true"), "", "16777216");
    }
    for (words, reason) in [
        ("run -n 16777216 true : -n 16777216 true", "16777216"),
        ("mpirun --dry-run -H a:16777216,b:16777216 true", "16777216"),
        ("mpirun --dry-run -H a[1-99] -N 16777216 true", "16777216"),
        ("mpirun --cpu-set 0-4294967295 true", "16777216"),
        ("srun -N 16777216 true", "1048576"),
        ("submit --array 0-99999999999 true", "--array"),
    ] {
        assert_refused(&format!("muster {words}"), "", reason);
    }
}

#[test]
fn host_ranges() {
    for list in ["h[1-9999999999]", &"a[0-1]".repeat(40)] {
        assert_refused(&format!("muster run --host {list} true"), "", "1048576 hosts");
        assert_refused(&format!("muster srun -w {list} true"), "", "1048576 hosts");
        assert_refused(&format!("SLURM_JOB_ID=1 SLURM_JOB_NODELIST={list} muster run true"), "", "1048576 hosts");
        assert_refused("muster mpiexec -f f true", list, "1048576 hosts");
        assert_refused("muster simulate --cluster f one-job", &format!("NodeName={list}"), "1048576 hosts");
    }
}

#[test]
fn many_lists_that_are_each_within_the_limit() {
    let reason = "the lists together name more than 4194304 hosts";
    assert_refused("muster mpirun --app f", &"-H h[1-1000000] true\n".repeat(500), reason);
    assert_refused(&format!("muster srun {} true", "-w h[1-1000000] true : ".repeat(500)), "", reason);
    assert_refused("muster simulate --cluster f one-job", &"NodeName=h[1-1000000] Name=gpu\n".repeat(500), reason);
    let job = |number| format!("{{\"runtime\":1,\"args\":[\"-x\",\"h{number}x[1-1000000]\"]}}\n");
    assert_refused("muster simulate --cluster one-node f", &(0..500).map(job).collect::<String>(), reason);
}

#[test]
fn counts_in_files() {
    for (command, file, reason) in [
        ("mpirun --hostfile f true", "a slots=99999999999", "16777216"),
        ("mpirun --dry-run --rankfile f true", "rank 99999999999=a slot=0", "f:1"),
        ("mpirun --dry-run --rankfile f true", "rank 0=a slot=0-4294967295", "f:1"),
        ("mpiexec -config f", "-n 99999999999 : true", "16777216"),
        ("srun -n2 --multi-prog f", "0-99999999999 true", "f:1"),
        ("srun -w ./f true", "a[1-1000]*1000000", "1048576"),
        ("simulate --cluster f one-job", "NodeName=n Sockets=65535 CoresPerSocket=65535", "65536"),
        ("simulate --cluster f one-job", "Include f", "256"),
        ("simulate --cluster one-node f", r#"{"runtime":1,"args":["--array=0-4000000000"]}"#, "f:1: this makes more"),
        ("simulate --cluster one-node f", r#"{"runtime":1e300}"#, "10000000000"),
    ] {
        assert_refused(&format!("muster {command}"), file, reason);
    }
}

#[test]
fn endless_files_long_lines_and_deep_nesting() {
    assert_refused("muster mpirun --hostfile /dev/zero true", "", "256 MiB");
    assert_refused("muster run --dry-run --topology /dev/zero true", "", "64 MiB");
    assert_refused("muster mpirun --hostfile f true", &"é".repeat(1 << 20), "255 bytes");
    assert_refused("muster mpirun --hostfile f true", &format!("a{}slots=x", " ".repeat(1 << 20)), "slots=x");
    assert_refused(&format!("muster srun -C {} true", "(".repeat(9999)), "", "16");
    assert_refused("MUSTER_CONFIG=f muster config", &format!("a={}", "[".repeat(99999)), "f:1");
    assert_refused("muster simulate --cluster one-node f", &"[".repeat(99999), "f:1");
}
