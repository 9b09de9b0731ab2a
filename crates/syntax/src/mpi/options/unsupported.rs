//! The real launchers' flags that muster has no need of, or cannot honour.

use crate::SyntaxError;
use crate::flags::Takes::{Nothing, One};
use crate::flags::{Flag, Section};
use crate::mpi::parameters::{LAUNCH_AGENT_FIX, is_usual_daemon};

pub const WITHOUT_EFFECT: Section = Section {
    title: "Accepted",
    flags: &[
        Flag::no_effect(&["--allow-run-as-root"], Nothing, "root may always run"),
        Flag::no_effect(
            &["-v", "--verbose", "--show-progress", "-profile", "-prot"],
            Nothing,
            "use --report-bindings or --debug wireup",
        ),
        Flag::no_effect(
            &[
                "--debug-devel",
                "--debug-daemons",
                "--debug-daemons-file",
                "--leave-session-attached",
                "--novm",
                "--fwd-mpirun-port",
                "--use-regexp",
                "--enable-instant-on-support",
                "--noprefix",
                "--no-app-prefix",
                "--set-sid",
                "--no-ready-msg",
            ],
            Nothing,
            "they concern Open MPI's own daemons",
        ),
        Flag::no_effect(&["--personality"], One("NAME"), "every launcher's flags are known"),
        Flag::new(
            &["--launch-agent"],
            One("DAEMON"),
            "orted and prted have no effect, and any other command is refused",
            |_, v| {
                if is_usual_daemon(v.text()?) {
                    Ok(())
                } else {
                    Err(SyntaxError::new("this is not supported").help(LAUNCH_AGENT_FIX))
                }
            },
        ),
        Flag::no_effect(
            &["--hetero-nodes", "--hetero-apps", "-hybrid-hosts"],
            Nothing,
            "each host is asked for its own topology and programs",
        ),
        Flag::no_effect(&["--do-not-resolve", "-disable-hostname-propagation"], Nothing, "host names stay as written"),
        Flag::no_effect(&["--report-state-on-timeout"], Nothing, "--stacks shows where each rank is"),
        Flag::no_effect(&["-demux", "-topolib", "-branch-count"], One("VALUE"), "they choose among Hydra's own parts"),
        Flag::no_effect(&["-genvuser", "-envuser"], Nothing, "the user's variables reach the ranks anyway"),
        Flag::no_effect(&["-pmi-port"], Nothing, "ranks are handed a connection"),
        Flag::no_effect(&["--line-buffer", "-ordered-output"], Nothing, "lines never mix"),
        Flag::no_effect(&["-nostdout"], Nothing, "the output reaches the batch job's file through muster"),
        Flag::no_effect(
            &["--no-transfer", "--no-vni", "--single-node-vni"],
            Nothing,
            "they concern PALS's own services",
        ),
        Flag::no_effect(&["--fanout", "--rpc-timeout"], One("N"), "they tune PALS's own daemons"),
    ],
};

pub const REFUSED: Section = Section {
    title: "Not supported",
    flags: &[
        Flag::refused(
            &[
                "--debugger",
                "-tv",
                "-totalview",
                "-gdb",
                "-gdb-args",
                "-gdba",
                "--xterm",
                "--stop-on-exec",
                "--stop-in-init",
                "--stop-in-app",
                "--output-proctable",
            ],
            "use 'muster debug' for gdb or pdb, or start this command from a debugger that knows MPIR",
        ),
        Flag::refused(
            &["-aps", "-mps", "-gtool", "-gtoolfile", "-trace", "-trace-imbalance", "-check_mpi", "-check-mpi"],
            "muster starts no analysis tool; name it as the program, or preload its library with -x LD_PRELOAD=...",
        ),
        Flag::refused(&["--xml", "--xml-file"], "there is no XML output; use --tag-output or --output-filename"),
        Flag::refused(
            &[
                "--dvm",
                "--hnp",
                "--system-server",
                "--report-uri",
                "--report-events",
                "--singleton",
                "--keepalive",
                "--test-suicide",
                "-server",
            ],
            "there is no standing server to share; start each job with its own command, or use a pool",
        ),
        Flag::refused(&["--report-pid"], "take the process id from the shell's $!"),
        Flag::refused(
            &["--max-restarts", "--continuous"],
            "single ranks are not restarted; --restarts starts the whole launch again",
        ),
        Flag::refused(&["--add-host", "--add-hostfile"], "name all hosts with --host or --hostfile"),
        Flag::refused(&["-rankmap", "-order-nodes"], "list the hosts in rank order and use --map-by seq"),
        Flag::refused(&["--cartofile", "-cf", "-binding"], "use --map-by and --bind-to"),
        Flag::refused(&["--max-vm-size"], "name the hosts to use with --host"),
        Flag::refused(&["--pmix-prefix"], "muster needs no PMIx library; --app-pmix-prefix names one for the ranks"),
        Flag::refused(&["--report-child-jobs-separately"], "a spawned rank's failure is the job's"),
        Flag::refused(&["--exec-agent"], "name the wrapper as the program"),
        Flag::refused(&["-ranks-per-proc"], "each rank is a process of its own"),
        Flag::refused(&["-gpu-subdevs-per-proc"], "tiles count as GPUs, so use --gpus-per-task"),
        Flag::refused(&["--umask", "--rlimits"], "the caller's umask and limits travel; set them before the launch"),
        Flag::refused(&["--index-argv-by-rank"], "argv[0] stays as written; the rank is in MUSTER_RANK"),
        Flag::refused(&["--set-cwd-to-session-dir"], "name a folder with -wdir"),
        Flag::refused(&["--initial-errhandler"], "set the handler in the program"),
        Flag::refused(&["-soft", "-arch", "-file"], "give exact counts with -n and hosts with --host"),
        Flag::refused(
            &["-transform-hostname", "-transform-hostname-program", "-gige"],
            "choose the network with -iface",
        ),
    ],
};
