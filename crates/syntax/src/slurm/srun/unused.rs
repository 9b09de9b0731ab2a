//! srun's flags that muster has no use for, or cannot honour.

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
            &[
                "-p",
                "--partition",
                "-q",
                "--qos",
                "-M",
                "--clusters",
                "--cluster-constraint",
                "--reservation",
                "--prefer",
            ],
            One("NAME"),
            "the nodes are those of the allocation, of --cluster or of -w",
        ),
        Flag::no_effect(&["--priority", "--deadline", "--time-min"], One("VALUE"), "the job starts at once"),
        Flag::no_effect(&["-I", "--immediate", "--nice"], Optional("N"), "the job starts at once or is refused"),
        Flag::no_effect(&["--mail-type", "--mail-user"], One("VALUE"), "muster sends no mail"),
        Flag::no_effect(&["-L", "--licenses", "--tmp"], One("AMOUNT"), "licences and disk space are not counted"),
        Flag::no_effect(
            &["--exact", "--overlap", "-s", "--oversubscribe"],
            Nothing,
            "a launch does not wait for other launches",
        ),
        Flag::no_effect(
            &["-u", "--unbuffered"],
            Nothing,
            "muster passes output on as it comes; the task's own buffering stays",
        ),
        Flag::no_effect(&["-X", "--disable-status", "--quit-on-interrupt"], Nothing, "one Ctrl-C always ends the job"),
        Flag::no_effect(
            &["--propagate"],
            Optional("LIMITS"),
            "tasks inherit the limits of the muster that starts them",
        ),
        Flag::no_effect(&["--resv-ports"], Optional("N"), "the MPI library finds its own ports"),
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
        Flag::refused(&["--signal"], "the tasks get SIGTERM at the time limit; --grace sets how long they then have"),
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
        Flag::refused(&["--accel-bind", "--tres-bind"], "use --gpu-bind"),
        Flag::refused(
            &["--cpu-freq", "--gpu-freq", "--power", "--reboot", "--delay-boot", "--bb", "--bbf", "--uid", "--gid"],
            "it takes rights that muster does not have",
        ),
        Flag::refused(&["--x11"], "log in with ssh -X instead"),
    ],
};
