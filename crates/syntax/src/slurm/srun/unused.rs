//! srun's flags that muster has no use for, or cannot honour.

use crate::SyntaxError;
use crate::flags::Takes::{Nothing, One, Optional};
use crate::flags::{Flag, Section};

pub(super) const WITHOUT_EFFECT: Section = Section {
    title: "Accepted, with no effect",
    flags: &[
        Flag::no_effect(
            &["-A", "--account", "--wckey", "--comment", "--mcs-label", "--acctg-freq", "--profile"],
            One("VALUE"),
            "muster keeps no accounts",
        ),
        Flag::no_effect(
            &["-q", "--qos", "--cluster-constraint"],
            One("NAME"),
            "there is one cluster, and one class of jobs",
        ),
        Flag::no_effect(&["--time-min"], One("TIME"), "the job always gets its whole time"),
        Flag::no_effect(&["--nice"], Optional("N"), "it would only delay the start; see --priority"),
        Flag::no_effect(&["--mail-type", "--mail-user"], One("VALUE"), "muster sends no mail"),
        Flag::no_effect(&["-s", "--oversubscribe"], Nothing, "a step shares CPUs only with --overlap"),
        Flag::no_effect(&["-X", "--disable-status", "--quit-on-interrupt"], Nothing, "one Ctrl-C always ends the job"),
        Flag::new(
            &["--resv-ports"],
            Optional("N"),
            "The MPI library finds its own ports, so only a count is refused",
            |_, v| {
                if v.is_empty() || v.text()? == "0" {
                    Ok(())
                } else {
                    Err(SyntaxError::new("muster reserves no ports").help("bind to port 0, or use --torch"))
                }
            },
        ),
        Flag::no_effect(
            &["-T", "--threads", "--msg-timeout", "--slurmd-debug", "--network"],
            One("VALUE"),
            "it tunes Slurm's own parts",
        ),
    ],
};

pub(super) const REFUSED: Section = Section {
    title: "Refused",
    flags: &[
        Flag::refused(
            &["-b", "--begin", "-d", "--dependency", "-H", "--hold"],
            "srun starts its job as soon as it can; 'muster submit' and 'muster run --pool' take these",
        ),
        Flag::refused(&["--jobid"], "muster cannot enter another allocation; run the command inside it"),
        Flag::refused(&["--het-group", "--pack-group"], "write the components with ':', each with its own -w"),
        Flag::refused(&["-r", "--relative", "-Z", "--no-allocate", "-F", "--nodefile"], "name the nodes with -w"),
        Flag::refused(&["-k", "--no-kill"], "a job that loses a node always ends"),
        Flag::refused(
            &["--prolog", "--epilog", "--task-prolog", "--task-epilog"],
            "call the script before or after, or from a wrapper",
        ),
        Flag::refused(
            &["--bcast-exclude", "--compress"],
            "--bcast sends files as they are, and --send-libs all libraries but the system's",
        ),
        Flag::refused(
            &["--container", "--container-image", "--container-mounts", "--container-name", "--container-workdir"],
            "make the container's runtime the program",
        ),
        Flag::refused(
            &["-B", "--extra-node-info"],
            "use --sockets-per-node, --cores-per-socket and --threads-per-core",
        ),
        Flag::refused(&["-S", "--core-spec", "--thread-spec"], "keep CPUs free with --cpu-bind=mask_cpu"),
        Flag::refused(&["--gpus-per-socket"], "use --gpus-per-node"),
        Flag::refused(&["--accel-bind"], "use --gpu-bind"),
        Flag::refused(
            &["--cpu-freq", "--gpu-freq", "--power", "--reboot", "--delay-boot", "--bb", "--bbf", "--uid", "--gid"],
            "it takes rights that muster does not have",
        ),
        Flag::refused(&["--x11"], "log in with ssh -X instead"),
    ],
};
