//! The values that a shell offers for a flag.

use crate::flags::{Dialect, Flag};

/// The usual values, which need not be all that the flag takes.
pub fn choices(dialect: &Dialect, flag: &Flag) -> &'static [&'static str] {
    match (flag.names[0], dialect.command) {
        ("--mpi", _) => &["auto", "none", "pmi1", "pmi2", "pmix", "list"],
        ("--debug", _) => &["wireup"],
        ("--debugger", _) => &["gdb", "pdb"],
        ("--launcher" | "-bootstrap", _) => &["ssh", "slurm", "pbs", "lsf", "sge", "fork"],
        ("--map-by", _) => &["slot", "node", "package", "numa", "l3cache", "l2cache", "core", "hwthread", "gpu"],
        ("--rank-by", _) => &["slot", "node", "fill", "span"],
        ("--bind-to", _) => &["none", "package", "numa", "l3cache", "l2cache", "core", "hwthread"],
        ("--core-kind", _) => &["fast", "slow"],
        ("--membind", _) => &["none", "local", "bind", "prefer", "interleave"],
        ("--mem-bind", _) => &["none", "local", "prefer"],
        ("--cpu-bind", "mpirun" | "mpiexec") => &["none", "depth", "thread", "core", "numa", "socket"],
        ("--cpu-bind", "srun") => &["none", "threads", "cores", "sockets", "ldoms", "rank"],
        ("--gpu-bind", "srun" | "sbatch" | "salloc") => &["none", "closest"],
        ("--hint", _) => &["nomultithread", "multithread", "compute_bound", "memory_bound"],
        ("--gres-flags", _) => &["enforce-binding", "disable-binding"],
        ("-m", _) => &["block", "cyclic", "block:block", "block:cyclic", "cyclic:block", "cyclic:cyclic"],
        ("--open-mode", _) => &["append", "truncate"],
        ("--export", _) => &["ALL", "NONE"],
        ("--signal", _) => &["USR1", "USR2", "TERM", "INT", "HUP"],
        ("--stdin", "run") => &["all", "none"],
        ("--display", _) => &["allocation", "bindings", "map", "topo", "cpus"],
        ("-rmk", _) => &["user", "slurm", "pbs", "lsf", "sge"],
        _ => &[],
    }
}
