"""Planning large jobs without launching them, beside the map that Open MPI's mpirun makes."""

import subprocess
import tempfile
from pathlib import Path

from harness import MUSTER, TOOLS, Contender, figure, interleave

RANKS_PER_HOST = 100
POLICIES = {
    "default": ["mpirun"],
    "ppr:50:package, bound to cores": ["mpirun", "--map-by", "ppr:50:package", "--bind-to", "core"],
    "by node": ["mpirun", "--map-by", "node"],
    "by numa:span": ["mpirun", "--map-by", "numa:span", "--bind-to", "core"],
    "mpiexec -bind-to core": ["mpiexec", "-bind-to", "core"],
    "run": ["run"],
    "default, as JSON": ["mpirun", "--json"],
}
PEER_LIMIT = 60


def job(folder: Path, hosts: int) -> list[str]:
    hostfile = folder / f"hosts{hosts}"
    hostfile.write_text("".join(f"node{host:05} slots={RANKS_PER_HOST}\n" for host in range(hosts)))
    return ["--hostfile", str(hostfile), "-n", str(hosts * RANKS_PER_HOST), "true"]


def muster(name: str, policy: list[str], topology: Path, words: list[str]) -> Contender:
    return Contender(name, [MUSTER, *policy, "--dry-run", "--topology", str(topology), *words])


def scaling(folder: Path, topology: Path) -> None:
    for name, policy in POLICIES.items():
        small, large = (
            muster(f"{hosts * RANKS_PER_HOST:,} ranks on {hosts:,} hosts", policy, topology, job(folder, hosts))
            for hosts in (1_000, 10_000)
        )
        interleave(f"Planning, {name}", [small, large], rounds=9)
        figure("seconds for the larger", large.median, goal=1)
        figure("peak MB for the larger", large.peak_mb, goal=200)
        figure("time for ten times the ranks", large.median / small.median, goal=12)


def beside_open_mpi(folder: Path, topology: Path) -> None:
    """Grows the job until mpirun no longer finishes."""
    mpirun = [str(TOOLS / "openmpi5/bin/mpirun"), "--prtemca", "hwloc_use_topo_file", str(topology)]
    for hosts in (10, 30, 100, 300, 1_000, 3_000, 10_000):
        words = job(folder, hosts)
        ours = muster("muster mpirun --dry-run --json", ["mpirun", "--json"], topology, words)
        theirs = Contender("Open MPI 5, do-not-launch map", [*mpirun, "--display", "map", "--do-not-launch", *words])
        interleave(f"{hosts * RANKS_PER_HOST:,} ranks on {hosts:,} hosts", [ours, theirs], rounds=1, limit=PEER_LIMIT)
        if theirs.failures:
            return
        figure("Open MPI's time over muster's", theirs.median / ours.median)
        figure("Open MPI's peak MB", theirs.peak_mb)
        figure("muster's peak MB", ours.peak_mb)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        topology = folder / "node.xml"
        machine = "package:2 numa:4 l3:2 l2:8 l1d:1 core:1 pu:2"
        subprocess.run(["lstopo-no-graphics", "--input", machine, "--of", "xml", topology], check=True)
        scaling(folder, topology)
        beside_open_mpi(folder, topology)


if __name__ == "__main__":
    main()
