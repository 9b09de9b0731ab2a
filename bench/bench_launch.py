"""Launches on one machine, beside Hydra, Open MPI's mpirun and a bare posix_spawn loop."""

import os
import statistics
import subprocess
import time
from pathlib import Path

from harness import BASE_ENV, MUSTER, ROOT, TOOLS, Contender, build_with_mpi, figure, interleave, main, quick_start

HYDRA = {"MPICH 4": "mpiexec.mpich", "MPICH 5": str(TOOLS / "mpich5/bin/mpiexec")}
OPEN_MPI = {"Open MPI 4": "mpirun.openmpi", "Open MPI 5": str(TOOLS / "openmpi5/bin/mpirun")}


def run(ranks: int, *words: str) -> list[str]:
    return [MUSTER, "run", "-n", str(ranks), *words]


def hydras(ranks: int, *words: str) -> list[Contender]:
    return [Contender(f"Hydra of {name}", [path, "-n", str(ranks), *words]) for name, path in HYDRA.items()]


def true_beside_peers(ranks: int, rounds: int) -> None:
    subprocess.run(["gcc", "-O2", ROOT / "bench/spawn_loop.c", "-o", "spawn_loop"], check=True)
    muster = Contender("muster", run(ranks, "/bin/true"))
    bare = Contender("posix_spawn loop", ["./spawn_loop", str(ranks), "/bin/true"])
    peers = hydras(ranks, "/bin/true")
    interleave(f"{ranks} x true", [muster, bare, *peers], rounds)
    figure("muster / Hydra", muster.median / min(peer.median for peer in peers), 0.5 if ranks == 2 else None)
    figure("muster / posix_spawn loop", muster.median / bare.median, None if ranks == 2 else 1.15)


def two_programs() -> None:
    true_beside_peers(2, 400)
    # Open MPI's launchers often hang on more ranks than this that end at once.
    interleave("2 x true", [Contender(name, [path, "-n", "2", "/bin/true"]) for name, path in OPEN_MPI.items()], 21)


def plain_programs() -> None:
    true_beside_peers(64, 60)
    true_beside_peers(256, 20)
    few, many = (Contender(f"muster, {ranks} ranks", run(ranks, "/bin/true")) for ranks in (256, 4096))
    interleave("Cost per rank", [few, many], 7, limit=60)
    figure("at 4,096 / at 256", many.median / few.median / 16, 1.2)


def mpi_hello() -> None:
    goals = {"Open MPI 4": 0.2, "Open MPI 5": 0.03, "MPICH 5": 0.2}
    for name, launcher in (HYDRA | OPEN_MPI).items():
        hello = build_with_mpi(name, ROOT / "examples/hello.c")
        for ranks, rounds in (2, 21), (16, 7):
            own = [launcher, *(["--oversubscribe"] if name in OPEN_MPI else []), "-n", str(ranks), hello]
            peer, tuned_peer = Contender("own launcher", own), Contender("own launcher, muster's variables", own)
            tuned_peer.env = quick_start(hello)
            same, default = (
                Contender("muster --no-tune", run(ranks, "--no-tune", hello)),
                Contender("muster", run(ranks, hello)),
            )
            interleave(f"Hello with {name}, {ranks} ranks", [peer, tuned_peer, same, default], rounds)
            figure(
                "the launcher's share: --no-tune / own launcher",
                same.median / peer.median,
                1 if ranks == 16 or name in OPEN_MPI else 1.05,
            )
            figure("the variables' share: muster / --no-tune", default.median / same.median)
            figure("both: muster / own launcher", default.median / peer.median, goals.get(name) if ranks == 2 else None)


def output() -> None:
    for ranks in 2, 16:
        Path("lines").write_bytes((b"x" * 79 + b"\n") * (200_000_000 // 80 // ranks))
        plain, labelled = (
            Contender("muster", run(ranks, "cat", "lines")),
            Contender("muster --label", run(ranks, "-l", "cat", "lines")),
        )
        peers = hydras(ranks, "cat", "lines")
        for contender in plain, labelled, *peers:
            contender.argv = ["bash", "-c", 'set -o pipefail; "$@" | cat', "bash", *contender.argv]
        interleave(f"200 MB of lines from {ranks} ranks into a pipe", [plain, labelled, *peers], 21)
        hydra = min(peer.median for peer in peers)
        figure("muster / Hydra", plain.median / hydra, 0.9)
        figure("muster --label / Hydra", labelled.median / hydra, round(1 / 0.7, 2))


def resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def memory() -> None:
    front = subprocess.Popen(
        run(256, "sh", "-c", "echo $PPID; exec sleep 60"), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    assert front.stdout
    [shepherd] = {int(front.stdout.readline()) for _ in range(256)}
    print("\n256 running ranks")
    figure("MB resident in the front and the shepherd", resident_mb(front.pid) + resident_mb(shepherd), 16)
    front.terminate()
    front.wait()


def endurance() -> None:
    muster, start = Contender("muster", run(64, "/bin/true")), time.monotonic()
    interleave("64 x true, in a row", [muster], 1000)
    figure(f"launches that failed or hung in {time.monotonic() - start:.0f} s", muster.failures, 0)


def netpipe() -> None:
    for program in "NPopenmpi", "NPmpich2":
        latency, bandwidth = ({True: list[float](), False: list[float]()} for _ in range(2))
        for is_tuned in [True, False, False, True] * 4:
            flags = [] if is_tuned else ["--no-tune"]
            for size, repeats in ("8", "200000"), ("1048576", "500"):
                words = [program, "-l", size, "-u", size, "-p", "0", "-n", repeats, "-o", "np.out"]
                subprocess.run(run(2, *flags, *words), env=BASE_ENV, check=True, capture_output=True)
                megabits = float(Path("np.out").read_text().split()[1])
                (latency if size == "8" else bandwidth)[is_tuned].append(1 / megabits)
        print(f"\n{program}: median of 8, with tuning / without")
        for title, times in ("time for 8 bytes", latency), ("time for 1 MiB", bandwidth):
            figure(title, statistics.median(times[True]) / statistics.median(times[False]))


main(two_programs, plain_programs, mpi_hello, output, memory, endurance, netpipe)
