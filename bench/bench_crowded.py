"""Twice as many ranks as CPUs, beside each library's own launcher."""

import os
import subprocess
from pathlib import Path

from harness import (
    BASE_ENV,
    INTEL_ENV,
    LAUNCHERS,
    MUSTER,
    ROOT,
    TOOLS,
    Contender,
    build_with_mpi,
    figure,
    interleave,
    main,
)

# ScaLAPACK's grids have four ranks.
RANKS = "4"
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
SPINNING = ["MPICH 4", "MPICH 5", "MVAPICH"]
GOAL = 0.02
# A peer that spins is stopped once it has taken so many times as long as muster, or a twentieth of that for a suite.
PATIENCE = float(os.environ.get("BENCH_PATIENCE", "60"))
SCALAPACK = Path(f"/usr/lib/{os.uname().machine}-linux-gnu/scalapack")


def compare(title: str, library: str, command: list[str], env: dict[str, str]) -> None:
    if library == "Intel MPI":
        env = env | INTEL_ENV
    ours = Contender("muster", [MUSTER, "run", "-n", RANKS, *command], env)
    peer = Contender("own launcher", [*LAUNCHERS[library], "-n", RANKS, *command], env)
    if library not in SPINNING:
        ours.run(20)
        interleave(f"{title} with {library}", [ours, peer], 5, limit=8 * ours.median + 5)
        if peer.seconds:
            figure("muster / own launcher", ours.median / peer.median, 1)
        return
    for _ in range(3):
        ours.run(20)
    limit = PATIENCE * ours.median
    peer.run(limit)
    interleave(f"{title} with {library}, after three runs and one of the peer", [ours], 3)
    if peer.timeouts:
        figure(f"muster / own launcher, which was stopped after {limit:.1f} s, is below", ours.median / limit, GOAL)
    else:
        print(f"  {peer}")
        figure("muster / own launcher", ours.median / peer.median, GOAL)


def allreduce() -> None:
    for library in LAUNCHERS:
        compare("2,000 all-reduces", library, [build_with_mpi(library, ROOT / "bench/allreduce.c"), "2000"], {})


def lu() -> None:
    """Debian's build of the test, on each library that shares the interface of its MPICH or its Open MPI."""
    for library, prefix in {
        "MPICH 4": "",
        "MPICH 5": "mpich5",
        "MVAPICH": "mvapich",
        "Intel MPI": "impi",
        "Open MPI 4": "",
    }.items():
        tests = SCALAPACK / ("openmpi-tests" if library == "Open MPI 4" else "mpich-tests")
        problems = (tests / "LU.dat").read_text()
        if library == "MPICH 5":
            # Under any launcher, this build hangs in the iterative refinement on this library.
            problems = problems.replace("\nT\t", "\nF\t")
        Path("LU.dat").write_text(problems)
        env = {}
        if prefix:
            Path(prefix).mkdir()
            Path(prefix, "libmpich.so.12").symlink_to(next((TOOLS / prefix).glob("lib/libmpi.so.*")))
            env["LD_LIBRARY_PATH"] = f"{Path(prefix).resolve()}:{TOOLS / prefix}/lib"
        command = [MUSTER, "run", "-n", RANKS, str(tests / "xdlu")]
        said = subprocess.run(
            command, env=BASE_ENV | INTEL_ENV | env, capture_output=True, text=True, timeout=60, check=True
        )
        assert " 0 tests completed and failed" in said.stdout, said.stdout
        compare("ScaLAPACK's LU test", library, [str(tests / "xdlu")], env)


def mpi4py() -> None:
    """Its whole suite but for the tests that start further processes."""
    suite = [
        str(TOOLS / "mpich5/bin/python"),
        "-B",
        str(TOOLS / "mpi4py-source/test/main.py"),
        "-q",
        "-x",
        "spawn|dynproc",
    ]
    ours = Contender("muster", [MUSTER, "run", "-n", RANKS, *suite])
    peer = Contender("own launcher", [*LAUNCHERS["MPICH 5"], "-n", RANKS, *suite])
    interleave("mpi4py's suite with MPICH 5", [ours], 1, limit=600)
    limit = PATIENCE / 20 * ours.median
    peer.run(limit)
    bound = f", which was stopped after {limit:.0f} s, is below" if peer.timeouts else ""
    figure(f"muster / own launcher{bound}", ours.median / (limit if peer.timeouts else peer.median))


main(allreduce, lu, mpi4py)
