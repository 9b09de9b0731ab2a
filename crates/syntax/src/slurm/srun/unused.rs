//! srun's flags that muster has no use for, or cannot honour.

use crate::SyntaxError;
use crate::flags::Takes::{Nothing, One, Optional};
use crate::flags::{Flag, Section};

pub(super) const WITHOUT_EFFECT: Section = Section {
    title: "Accepted, with no effect",
    flags: &[
        Flag::no_effect(&["-A", "--account", "--wckey", "--mcs-label"], One("VALUE"), "muster keeps no accounts"),
        Flag::no_effect(
            &["-q", "--qos", "--cluster-constraint"],
            One("NAME"),
            "there is one cluster, and one class of jobs",
        ),
        Flag::no_effect(&["--time-min"], One("TIME"), "the job always gets its whole time"),
        Flag::no_effect(&["--nice"], Optional("N"), "it would only delay the start; see --priority"),
        Flag::no_effect(&["--mail-type", "--mail-user"], One("VALUE"), "muster sends no mail"),
        Flag::no_effect(&["-s", "--oversubscribe"], Nothing, "a step shares CPUs only with --overlap"),
        Flag::no_effect(&["--compress"], Optional("TYPE"), "files are sent as they are"),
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
            &["-T", "--threads", "--msg-timeout", "--slurmd-debug", "--treewidth"],
            One("VALUE"),
            "it tunes Slurm's own parts",
        ),
    ],
};

pub(super) const REFUSED: Section = Section {
    title: "Refused; inside a Slurm job, a link named srun hands these to Slurm's",
    flags: &[
        Flag::refused(&["-Z", "--no-allocate"], "name the nodes with -w"),
        Flag::refused(&["-k", "--no-kill"], "a job that loses a node always ends"),
        Flag::refused(
            &["--container", "--container-image", "--container-mounts", "--container-name", "--container-workdir"],
            "make the container's runtime the program",
        ),
        Flag::refused(
            &["--cpu-freq", "--gpu-freq", "--bb", "--bbf", "--uid", "--gid"],
            "it takes rights that muster does not have",
        ),
        Flag::refused(&["--x11"], "log in with ssh -X instead"),
        Flag::refused(&["--async"], "start srun in the background"),
        Flag::refused(&["--ignore-signals"], "use --forward-signals, or start srun under nohup"),
        Flag::refused(&["--oom-kill-step"], "a job that passes its memory always ends as a whole"),
        Flag::refused(&["--wait-for-children"], "end the task's script with wait"),
    ],
};
