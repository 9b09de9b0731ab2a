"""Launches over ssh, beside bare ssh, Hydra and Open MPI's mpirun. It runs on the head of a test cluster."""

import statistics
import subprocess
from pathlib import Path

from harness import BASE_ENV, MUSTER, ROOT, TOOLS, Contender, build_with_mpi, figure, interleave, main, scaled

HYDRA, OPEN_MPI_4, OPEN_MPI_5 = str(TOOLS / "mpich5/bin/mpiexec"), "mpirun.openmpi", str(TOOLS / "openmpi5/bin/mpirun")


def launch(launcher: str, count: int, *command: str) -> list[str]:
    hosts = ",".join(f"h{number}" for number in range(1, count + 1))
    words = {MUSTER: ["run", "--host"], HYDRA: ["-hosts"]}.get(launcher, ["--bind-to", "none", "--host"])
    return [launcher, *words, hosts, "-n", str(count), *command]


def plain_programs(count: int, rounds: int, peers: dict[str, str]) -> None:
    muster = Contender("muster", launch(MUSTER, count, "/bin/true"))
    bare = Contender(
        "bare ssh, all at once", ["bash", "-c", f"for n in {{1..{count}}}; do ssh h$n /bin/true & done; wait"]
    )
    others = [Contender(name, launch(path, count, "/bin/true")) for name, path in peers.items()]
    interleave(f"true on {count} hosts", [muster, bare, *others], rounds, limit=30)
    figure("muster / bare ssh", muster.median / bare.median, 1.15)
    figure("muster / Hydra", muster.median / others[0].median, 1)


def sixty_four() -> None:
    plain_programs(64, 11, {"Hydra": HYDRA})


def two_hundred() -> None:
    plain_programs(200, 3, {"Hydra": HYDRA})


def mpi_hello() -> None:
    for name, launcher, goal in (
        ("MPICH 5", HYDRA, 0.6),
        ("Open MPI 4", OPEN_MPI_4, 1),
        ("Open MPI 5", OPEN_MPI_5, 0.25),
    ):
        hello = build_with_mpi(name, ROOT / "examples/hello.c")
        peer = Contender("own launcher", launch(launcher, 4, hello))
        same = Contender("muster --no-tune", launch(MUSTER, 4, "--no-tune", hello))
        default = Contender("muster", launch(MUSTER, 4, hello))
        interleave(f"Hello with {name} on 4 hosts", [peer, same, default], 7, limit=30)
        figure("the launcher's share: --no-tune / own launcher", same.median / peer.median)
        figure("both: muster / own launcher", default.median / peer.median, goal)


def netpipe() -> None:
    """Debian's NetPIPE, on the libraries that share the interface of the one that it was built with."""
    Path("mpich5").mkdir()
    Path("mpich5/libmpich.so.12").symlink_to(TOOLS / "mpich5/lib/libmpi.so.12")
    for name, program, folder in (
        ("MPICH 5", "NPmpich2", Path("mpich5")),
        ("Open MPI 5", "NPopenmpi", TOOLS / "openmpi5/lib"),
    ):
        env = BASE_ENV | {"LD_LIBRARY_PATH": f"{folder.resolve()}:{TOOLS}/mpich5/lib"}
        print(f"\nNetPIPE with {name} across two hosts: median of {scaled(6)}, with tuning / without")
        for size, repeats in ("8", "3000"), ("1048576", "60"):
            times: dict[bool, list[float]] = {True: [], False: []}
            for is_tuned in [True, False] * scaled(6):
                words = [program, "-l", size, "-u", size, "-p", "0", "-n", repeats, "-o", "np.out"]
                command = launch(MUSTER, 2, *([] if is_tuned else ["--no-tune"]), "--bind-to", "none", *words)
                subprocess.run(command, env=env, check=True, capture_output=True, timeout=60)
                times[is_tuned].append(1 / float(Path("np.out").read_text().split()[1]))
            figure(f"time for {size} bytes", statistics.median(times[True]) / statistics.median(times[False]))


main(mpi_hello, netpipe, sixty_four, two_hundred)
