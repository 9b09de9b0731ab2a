//! What the help says of a dialect beyond its table: the flags that most people need, examples, and the meanings that
//! differ from those of the dialect whose table it borrows.

use crate::flags::Dialect;

/// A command line without its leading `muster`, and what it does.
#[derive(Clone, Copy, Debug)]
pub struct Example {
    pub purpose: &'static str,
    pub line: &'static str,
}

pub const fn example(purpose: &'static str, line: &'static str) -> Example {
    Example { purpose, line }
}

/// One dialect's introduction.
pub struct Guide {
    /// What follows the command's name.
    pub usage: &'static str,
    /// The flags of the short help, each by one of its names.
    pub common: &'static [&'static str],
    pub examples: &'static [Example],
    /// By a flag's name, in place of the table's text.
    pub meanings: &'static [(&'static str, &'static str)],
}

pub fn guide(dialect: &Dialect) -> &'static Guide {
    match dialect.command {
        "mpirun" => &MPIRUN,
        "mpiexec" => &MPIEXEC,
        "srun" => &SRUN,
        "debug" => &DEBUG,
        "submit" => &SUBMIT,
        "run --pool" => &ATTACHED,
        "sbatch" => &SBATCH,
        "salloc" => &SALLOC,
        _ => &RUN,
    }
}

const RUN: Guide = Guide {
    usage: "[OPTIONS] PROGRAM [ARGS] [: [OPTIONS] PROGRAM [ARGS]]...",
    common: &["-n", "-c", "--host", "--gpus-per-task", "--env", "--time", "--label", "--dry-run"],
    examples: &[
        example("Four ranks on this machine, or in the batch job's allocation", "run -n 4 ./app"),
        example("Four ranks on each of two hosts", "run --host a:4,b:4 -n 8 ./app"),
        example("Two programs in one MPI world", "run -n 1 ./ocean : -n 3 ./air"),
    ],
    meanings: &[],
};

const MPIRUN: Guide = Guide {
    common: &["-n", "--host", "--hostfile", "--npernode", "--bind-to", "-x", "--oversubscribe", "--dry-run"],
    examples: &[
        example("Four ranks", "mpirun -np 4 ./app"),
        example("One rank on each socket, with four cores", "mpirun --map-by ppr:1:package:PE=4 ./app"),
    ],
    ..RUN
};

const MPIEXEC: Guide = Guide {
    common: &["-n", "-hosts", "-f", "-ppn", "--bind-to", "-genv", "-wdir", "--dry-run"],
    examples: &[
        example("Four ranks", "mpiexec -n 4 ./app"),
        example("Two ranks on each of two hosts", "mpiexec -hosts a,b -ppn 2 -n 4 ./app"),
    ],
    ..RUN
};

const SRUN: Guide = Guide {
    common: &["-n", "-N", "-c", "--ntasks-per-node", "--mem", "--gpus", "--time", "--label", "--dry-run"],
    examples: &[
        example("Four tasks with two CPUs each", "srun -n 4 -c 2 ./app"),
        example("Inside a job: wait for four CPUs that no other step uses", "srun --exclusive -n 4 ./app"),
    ],
    ..RUN
};

const DEBUG: Guide = Guide {
    common: &["--ranks", "--debugger", "-n", "-c", "--host", "--env"],
    examples: &[
        example("Rank 0 of four under gdb", "debug -n 4 ./app"),
        example("One rank on each of two hosts under gdb", "debug --ranks 0,4 --host a:4,b:4 -n 8 ./app"),
        example("Rank 1 of a Python program under pdb", "debug --ranks 1 -n 2 python train.py"),
    ],
    ..RUN
};

const SUBMIT: Guide = Guide {
    common: &["-n", "-c", "--mem", "--gpus", "--time", "--array", "--dependency", "--job-name"],
    examples: &[
        example("Four ranks, for 30 minutes at most", "submit -n 4 -t 30 ./solve"),
        example("A hundred jobs, each with its own number", "submit -a 1-100 sh -c './solve case$MUSTER_ARRAY_INDEX'"),
        example("One job for each line of a file", "submit --each-line inputs.txt ./solve {}"),
        example("Once job 7 has succeeded", "submit -d afterok:7 ./summarise"),
    ],
    meanings: &[
        (
            "--report",
            "Write those figures and each rank's ending to a file, as JSON; %j, %x and %a are as for --output",
        ),
        ("--report-bindings", "Refused: a submitted job has no terminal to draw on; use --dry-run"),
        ("--pool", "Use the pool in this folder (default: MUSTER_POOL's, or else ~/.local/state/muster/pool)"),
        QUEUED_RANKS,
        QUEUED_CPUS,
        QUEUED_MEMORY,
        QUEUED_HOSTS,
        QUEUED_TIME,
        QUEUED_PROBE,
    ],
    ..RUN
};

const ATTACHED: Guide = Guide {
    common: &["-n", "-c", "--mem", "--gpus", "--time", "--priority"],
    examples: &[example("Wait for four CPUs of the pool, and run there", "run --pool -n 4 ./solve")],
    meanings: &[QUEUED_RANKS, QUEUED_CPUS, QUEUED_MEMORY, QUEUED_HOSTS, QUEUED_TIME, QUEUED_PROBE],
    ..RUN
};

const QUEUED_RANKS: (&str, &str) = ("-n", "Number of ranks (default: 1; with -N, one on each node)");
const QUEUED_CPUS: (&str, &str) = ("-c", "CPUs for each rank (default: 1)");
const QUEUED_MEMORY: (&str, &str) =
    ("--mem", "Memory on each node, in MB or with K, M, G or T; 0 is all (default: none is set aside)");
const QUEUED_HOSTS: (&str, &str) =
    ("--host", "Use only these nodes; in a:4,b:4 the numbers are the most ranks on each");
const QUEUED_TIME: (&str, &str) =
    ("--time", "End the job after this long: minutes, [DAYS-]HH:MM:SS, or with a unit as in 90s (default: no limit)");
const QUEUED_PROBE: (&str, &str) = ("--probe", "Refused: a queued job's programs are looked up when it starts");

const SBATCH: Guide = Guide {
    usage: "[OPTIONS] [SCRIPT [ARGS]]",
    common: &["-n", "-N", "-c", "--mem", "--time", "--array", "--dependency", "--wrap"],
    examples: &[
        example("A script, with the options of its #SBATCH lines", "sbatch job.sh"),
        example("One command on four CPUs", "sbatch -n 4 --wrap 'muster srun ./solve'"),
    ],
    meanings: &[],
};

const SALLOC: Guide = Guide {
    usage: "[OPTIONS] [COMMAND [ARGS]]",
    common: &["-n", "-N", "-c", "--mem", "--gpus", "--time"],
    examples: &[example("A shell that holds four CPUs for an hour", "salloc -n 4 -t 60")],
    meanings: &[],
};
