"""What ranks read of the topology, on this machine and on a described one of 256 threads."""

import subprocess
from pathlib import Path

from harness import BASE_ENV, LAUNCHERS, MUSTER, ROOT, Contender, build_with_mpi, figure, interleave, main, quick_start

LIBRARIES = ["MPICH 4", "MPICH 5", "MVAPICH", "Open MPI 4", "Open MPI 5"]
# With any of hwloc's variables, muster leaves the topology to the ranks.
UNSHARED = {"HWLOC_HIDE_ERRORS": "1"}


def contenders(library: str, ranks: int, command: list[str], env: dict[str, str]) -> list[Contender]:
    words = ["--bind-to", "none", "-n", str(ranks), *command]
    return [
        Contender("muster", [MUSTER, "run", "--no-tune", *words], env),
        Contender("muster, sharing none", [MUSTER, "run", "--no-tune", *words], env | UNSHARED),
        Contender("own launcher", [*LAUNCHERS[library], *words], env),
    ]


def files_of_a_rank(contender: Contender) -> float:
    subprocess.run(contender.argv, env=BASE_ENV | contender.env, check=True, capture_output=True, timeout=120)
    traces = list(Path().glob("trace.*"))
    # hwloc opens them relative to the root.
    count = sum(trace.read_text().count(path) for trace in traces for path in ('"/sys/', '"sys/'))
    for trace in traces:
        trace.unlink()
    return count / 2


def count_files(library: str, hello: str, env: dict[str, str]) -> None:
    traced = ["strace", "-ff", "--seccomp-bpf", "-e", "trace=open,openat", "-o", "trace", hello]
    shared, unshared, own = map(files_of_a_rank, contenders(library, 2, traced, env))
    print(
        f"\nFiles under /sys that a rank of {library} opens: {shared:.0f}; {unshared:.0f} unshared; {own:.0f} under its own"
    )
    figure("muster / own launcher", shared / own, 1)


def this_machine() -> None:
    for library in LIBRARIES:
        count_files(library, build_with_mpi(library, ROOT / "examples/hello.c"), {})


def large_node() -> None:
    subprocess.run([ROOT / "tests/bed/describe-machine", "/dev/shm/machine"], check=True)
    subprocess.run(["mount", "--bind", "/dev/shm/machine/sys", "/sys"], check=True)
    for library in LIBRARIES[1:]:
        hello = build_with_mpi(library, ROOT / "examples/hello.c")
        # All get the quick start, so that its fixed waits do not hide the difference.
        env = {name: value for name, value in quick_start(hello).items() if not name.startswith("HWLOC_")}
        count_files(library, hello, env)
        shared, unshared, own = all_three = contenders(library, 8, [hello], env)
        interleave(f"Hello with {library}, 8 ranks on a described node of 256 threads", all_three, 5)
        figure("muster / sharing none", shared.median / unshared.median)
        figure("muster / own launcher", shared.median / own.median)
    subprocess.run(["umount", "/sys"], check=True)


main(this_machine, large_node)
