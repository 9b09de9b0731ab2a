"""Launches over ssh, beside bare ssh, Hydra and Open MPI's mpirun. It runs on the head of a 200-host test cluster."""

import os
import tempfile

from harness import MUSTER, ROOT, TOOLS, Contender, build_with_mpi, figure, interleave

HYDRA, OPEN_MPI_4, OPEN_MPI_5 = str(TOOLS / "mpich5/bin/mpiexec"), "mpirun.openmpi", str(TOOLS / "openmpi5/bin/mpirun")


def launch(launcher: str, count: int, program: str) -> list[str]:
    hosts = ",".join(f"h{number}" for number in range(1, count + 1))
    words = {MUSTER: ["run", "--host"], HYDRA: ["-hosts"]}.get(launcher, ["--bind-to", "none", "--host"])
    return [launcher, *words, hosts, "-n", str(count), program]


def plain_programs(count: int, rounds: int, peers: dict[str, str]) -> None:
    muster = Contender("muster", launch(MUSTER, count, "/bin/true"))
    bare = Contender(
        "bare ssh, all at once", ["bash", "-c", f"for n in {{1..{count}}}; do ssh h$n /bin/true & done; wait"]
    )
    others = [Contender(name, launch(path, count, "/bin/true")) for name, path in peers.items()]
    interleave(f"true on {count} hosts", [muster, bare, *others], rounds, limit=30)
    figure("muster / bare ssh", muster.median / bare.median, 1.15)


def mpi_hello() -> None:
    for name, launcher in ("MPICH 5", HYDRA), ("Open MPI 4", OPEN_MPI_4), ("Open MPI 5", OPEN_MPI_5):
        hello = build_with_mpi(name, ROOT / "examples/hello.c")
        muster, peer = (
            Contender("muster", launch(MUSTER, 8, hello)),
            Contender("own launcher", launch(launcher, 8, hello)),
        )
        interleave(f"Hello with {name} on 8 hosts", [muster, peer], 9, limit=30)
        figure("muster / own launcher", muster.median / peer.median, 1.1 if launcher == HYDRA else 1)


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    plain_programs(64, 7, {"Hydra": HYDRA, "Open MPI 4": OPEN_MPI_4})
    plain_programs(200, 3, {"Hydra": HYDRA})
    mpi_hello()
