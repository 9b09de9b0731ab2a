"""Times commands in turn, so that a change in the machine's speed hits all of them alike."""

import json
import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

MUSTER = os.environ["MUSTER"]
TOOLS = Path(os.environ.get("MUSTER_TEST_TOOLS", "/opt/muster-test-tools"))
ROOT = Path(__file__).resolve().parent.parent
# A factor for the number of runs, for a shorter or a steadier benchmark.
EFFORT = float(os.environ.get("BENCH_EFFORT", "1"))
LAUNCHERS = {
    "MPICH 4": ["mpiexec.mpich"],
    "MPICH 5": [str(TOOLS / "mpich5/bin/mpiexec")],
    "MVAPICH": [str(TOOLS / "mvapich/bin/mpiexec")],
    "Intel MPI": [str(TOOLS / "impi/bin/mpiexec"), "-launcher", "fork"],
    "Open MPI 4": ["mpirun.openmpi", "--oversubscribe"],
    "Open MPI 5": [str(TOOLS / "openmpi5/bin/mpirun"), "--oversubscribe"],
}
INTEL_ENV = {"I_MPI_ROOT": str(TOOLS / "impi"), "FI_PROVIDER_PATH": str(TOOLS / "impi/lib")}
BASE_ENV = {
    "PATH": "/usr/bin:/bin",
    "HOME": "/tmp",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


@dataclass
class Contender:
    """A command, and what its runs have cost so far."""

    name: str
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    peak_mb: float = 0
    failures: int = 0
    timeouts: int = 0

    def run(self, limit: float) -> None:
        """Runs the command once with its output discarded. A hang or a bad status counts as a failure."""
        null = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)]
        start = time.perf_counter()
        pid = os.posix_spawnp(self.argv[0], self.argv, BASE_ENV | self.env, file_actions=null, setpgroup=0)
        pidfd = os.pidfd_open(pid)
        if not select.select([pidfd], [], [], limit)[0]:
            # A launcher's ranks may be in other groups, so it gets the chance to end them.
            os.killpg(pid, signal.SIGTERM)
            select.select([pidfd], [], [], 3)
            os.killpg(pid, signal.SIGKILL)
            self.timeouts += 1
        _, status, usage = os.wait4(pid, 0)
        elapsed = time.perf_counter() - start
        os.close(pidfd)
        if status or elapsed > limit:
            self.failures += 1
        else:
            self.seconds.append(elapsed)
            self.peak_mb = max(self.peak_mb, usage.ru_maxrss / 1024)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds) if self.seconds else float("nan")

    def __str__(self) -> str:
        ordered = sorted(self.seconds) or [float("nan")]
        low, high = ordered[len(ordered) // 4], ordered[len(ordered) * 3 // 4]
        failed = f", {self.failures} runs failed or hung" if self.failures else ""
        return f"{self.name:44}{self.median * 1000:10.2f} ms  (quartiles {low * 1000:.2f} to {high * 1000:.2f}{failed})"


def scaled(rounds: int) -> int:
    return max(round(rounds * EFFORT), 1)


def interleave(title: str, contenders: list[Contender], rounds: int, limit: float = 20) -> None:
    """Runs each contender once a round, starting each round with the next one, and prints the medians."""
    rounds = scaled(rounds)
    for turn in range(rounds):
        first = turn % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            contender.run(limit)
    print(f"\n{title}: median of {rounds}", *(f"  {contender}" for contender in contenders), sep="\n", flush=True)


def figure(what: str, value: float, goal: float | None = None) -> None:
    """Prints a ratio or an amount, with the most that it should be."""
    verdict = "" if goal is None else f"  (goal {goal:g}: {'met' if value <= goal else 'MISSED'})"
    print(f"  => {what}: {value:.3f}{verdict}", flush=True)


def build_with_mpi(library: str, source: Path) -> str:
    """Compiles the program into the working folder, and gives its path."""
    prefix = TOOLS / {"Intel MPI": "impi"}.get(library, library.lower().replace(" ", ""))
    run_path = f"-Wl,-rpath,{prefix}/lib"
    # Intel's runtime package has no headers, but shares MPICH 4's binary interface.
    headers = f"-I/usr/include/{os.uname().machine}-linux-gnu/mpich"
    compiler, *flags = {
        "MPICH 4": ["mpicc.mpich"],
        "Open MPI 4": ["mpicc.openmpi"],
        "Intel MPI": ["gcc", headers, str(prefix / "lib/libmpi.so.12"), run_path],
    }.get(library, [str(prefix / "bin/mpicc"), run_path])
    program = Path(f"{source.stem}-{prefix.name}").resolve()
    env = BASE_ENV | {"MPICH_CC": "gcc", "OMPI_CC": "gcc"}
    subprocess.run([compiler, str(source), "-o", str(program), *flags], env=env, check=True)
    return str(program)


def quick_start(program: str) -> dict[str, str]:
    """The variables that muster would set to speed up the program's MPI library."""
    plan = subprocess.check_output([MUSTER, "run", "-n1", "--dry-run", "--probe", "--json", program], env=BASE_ENV)
    return dict(json.loads(plan)["tuning"])


def main(*parts: Callable[[], None], folder: str | None = None) -> None:
    """Runs the parts that the arguments name, or else all, in a new folder below `folder`."""
    by_name = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"no part {', '.join(unknown)}; there are {', '.join(by_name)}")
    with tempfile.TemporaryDirectory(dir=folder) as own:
        os.chdir(own)
        for name in sys.argv[1:] or by_name:
            began = time.monotonic()
            by_name[name]()
            print(f"  {name} took {time.monotonic() - began:.0f} s, at load {os.getloadavg()[0]:.1f}", flush=True)
