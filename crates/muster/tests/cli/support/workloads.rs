//! Real applications' inputs, and the lines that show that they ran well.

use super::{Ran, tools};

pub const MELT: &str = "units lj\natom_style atomic\nlattice fcc 0.8442\nregion b block 0 6 0 6 0 6\ncreate_box 1 b\n\
    create_atoms 1 box\nmass 1 1.0\nvelocity all create 1.5 4242 loop geom\npair_style lj/cut 2.5\n\
    pair_coeff 1 1 1.0 1.0\nfix 1 all nve\nthermo 100\nrun 100\n";

/// The energy is the one that a single rank finds.
#[track_caller]
pub fn assert_melted(ran: &Ran, ranks: u32) {
    let energy = ran
        .stdout
        .lines()
        .find(|line| line.trim_start().starts_with("100 "))
        .and_then(|line| line.split_whitespace().nth(4));
    assert!(energy == Some("-4.5343384") && ran.stdout.contains(&format!("on {ranks} procs")), "{ran:?}");
}

/// The words that run some of mpi4py's own tests with the Python of a conda-forge prefix.
pub fn mpi4py_tests(prefix: &str, tests: &str) -> String {
    format!(
        "{} -B {} -q {tests}",
        tools(prefix).join("bin/python").display(),
        tools("mpi4py-source/test/main.py").display()
    )
}

pub const SPAWN_TESTS: &str = "test_spawn.TestSpawnSingleSelf test_spawn.TestSpawnMultipleSelf";

#[track_caller]
pub fn assert_unittests_passed(ran: &Ran, tests: u32, ranks: usize) {
    let count = |start: &str| ran.stderr.lines().filter(|line| line.starts_with(start)).count();
    assert!(count(&format!("Ran {tests} tests")) == ranks && count("OK") == ranks, "{ran:?}");
}

/// Squares numbers on spawned workers, and prints the sum and the workers' hosts.
pub const FUTURES: &str = "
import socket
from mpi4py.futures import MPIPoolExecutor
def work(n): return n * n, socket.gethostname()
if __name__ == '__main__':
    with MPIPoolExecutor() as pool:
        squares, hosts = zip(*pool.map(work, range(10)))
        print(sum(squares), pool.num_workers, *sorted(set(hosts))[:1])
";
