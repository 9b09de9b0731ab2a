"""The pool, with its journal on, beside xargs, HyperQueue and Slurm. It runs inside tests/bed/slurm-cluster."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import BASE_ENV, MUSTER, ROOT, TOOLS, Contender, figure, interleave, main

JOBS = 2_000
SLURM_JOBS = 200
SBATCH_JOBS = 500
LISTED = 100_000
SOAK = 100_000
MILLION = 1_000_000
COMMANDS = 100_000
RETRIED = 2_000
CORES = len(os.sched_getaffinity(0))
SLURM = {"SLURM_CONF": os.environ.get("SLURM_CONF", "")}


class Pool:
    def __init__(self, name: str) -> None:
        self.env = {"MUSTER_POOL": str(Path(name).resolve()), "MUSTER": MUSTER}
        self.start()

    def start(self) -> None:
        self.pids = json.loads(self.muster("pool", "start", "--json"))

    def muster(self, *words: str) -> str:
        return subprocess.check_output([MUSTER, *words], env=BASE_ENV | self.env, text=True)

    def megabytes(self, role: str, field: str = "VmRSS") -> float:
        lines = Path(f"/proc/{self.pids[role]}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    def descriptors(self) -> int:
        """Of all the pool's processes."""
        keeper = self.pids["keeper"]
        shepherds = subprocess.check_output(["pgrep", "-P", str(keeper)], text=True).split()
        return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in [self.pids["controller"], keeper, *shepherds])


@contextmanager
def running(name: str) -> Iterator[Pool]:
    pool = Pool(name)
    try:
        yield pool
    finally:
        pool.muster("pool", "stop")


def at_least(what: str, value: float, goal: float) -> None:
    print(f"  => {what}: {value:.2f}  (goal at least {goal:g}: {'met' if value >= goal else 'MISSED'})", flush=True)


def throughput() -> None:
    os.mkfifo("go")
    os.mkfifo("done")
    peer = subprocess.Popen(
        [TOOLS / "hyperqueue/bin/python", "-B", ROOT / "bench/hyperqueue_peer.py", str(JOBS)], env=BASE_ENV
    )
    with running("throughput") as pool:
        array = f"$MUSTER wait $($MUSTER submit --array 1-{JOBS} true)"
        ours = Contender("muster, as an array", ["sh", "-c", array], pool.env)
        xargs = Contender(f"xargs -P{CORES}", ["sh", "-c", f"seq {JOBS} | xargs -P{CORES} -n1 true"])
        hyperqueue = Contender("HyperQueue", ["sh", "-c", "echo > go; cat done"])
        singly = f"seq {JOBS} | xargs -P{CORES} -n1 $MUSTER submit true; $MUSTER wait"
        single = Contender("muster, one submit each", ["sh", "-c", singly], pool.env)
        interleave(f"{JOBS:,} jobs of true", [ours, xargs, hyperqueue, single], rounds=9, limit=120)
    Path("go").write_text("")
    peer.wait()
    script = f"sbatch -Q -o /dev/null --array 1-{SLURM_JOBS} --wrap true; while squeue -h | grep -q .; do sleep .1; done"
    slurm = Contender("Slurm, as an array", ["sh", "-c", script], SLURM)
    interleave(f"{SLURM_JOBS} jobs of true", [slurm], rounds=1, limit=300)
    for contender, jobs in [(ours, JOBS), (single, JOBS), (xargs, JOBS), (hyperqueue, JOBS), (slurm, SLURM_JOBS)]:
        figure(f"jobs a second, {contender.name}", jobs / contender.median)
    at_least("rate over xargs's", xargs.median / ours.median, 0.95)
    at_least("rate over HyperQueue's", hyperqueue.median / ours.median, 1.7)


def latency() -> None:
    with running("latency") as pool:
        ours = Contender("muster run --pool true", [MUSTER, "run", "--pool", "true"], pool.env)
        srun = Contender("srun true", ["srun", "true"], SLURM)
        interleave("One job on an idle pool", [ours, srun], rounds=41)
    figure("time over srun's", ours.median / srun.median, goal=0.2)


def batch_commands() -> None:
    subprocess.run([MUSTER, "link", "links", "--batch"], check=True, capture_output=True)
    submissions = f"for _ in $(seq {SBATCH_JOBS}); do sbatch -Q -o /dev/null --wrap true || exit; done"
    script = ["sh", "-c", f"{submissions}; while squeue -h | grep -q .; do sleep .05; done"]
    with running("batch") as pool:
        env = pool.env | {"PATH": f"{Path.cwd()}/links:{BASE_ENV['PATH']}"}
        ours, slurm = Contender("muster", script, env), Contender("Slurm", script, SLURM)
        interleave(f"{SBATCH_JOBS} times sbatch --wrap true, to their end", [ours, slurm], rounds=1, limit=600)
        figure("time over Slurm's", ours.median / slurm.median, goal=0.05)
        pool.muster("submit", "--exclusive", "sleep", "3600")
        subprocess.run([os.environ["FLOOD"], "batch", str(LISTED)], check=True)
        commands = [["squeue"], ["squeue", "-h", "-o", "%i %t"], ["sacct", "-j", str(LISTED // 2)]]
        listings = [Contender(" ".join(words), [MUSTER, *words], env) for words in commands]
        interleave(f"{LISTED:,} separate jobs waiting", listings, rounds=7)
        for listing in listings:
            figure(f"seconds for {listing.name}", listing.median, goal=0.5)
        pool.muster("cancel", "--all")


def million() -> None:
    Path("commands").write_text("".join(f"./simulate --input case-{number:07}.dat\n" for number in range(MILLION)))
    ways = {
        "one array": [MUSTER, "submit", "--array", f"1-{MILLION}", "true"],
        "a file of commands": [MUSTER, "submit", "--commands", "commands"],
        "separate submissions": [os.environ["FLOOD"], "separate submissions", str(MILLION)],
    }
    for way, command in ways.items():
        with running(way) as pool:
            pool.muster("submit", "--exclusive", "sleep", "3600")
            began = time.perf_counter()
            subprocess.run(command, env=BASE_ENV | pool.env, check=True, stdout=subprocess.DEVNULL)
            submitting = time.perf_counter() - began
            table = Contender("muster jobs", [MUSTER, "jobs"], pool.env)
            everything = Contender("muster jobs --json", [MUSTER, "jobs", "--json"], pool.env)
            interleave(f"{MILLION:,} jobs waiting, as {way}", [table, everything], rounds=3, limit=120)
            figure("seconds to submit", submitting)
            figure("seconds for jobs", table.median, goal=1)
            figure("the controller's peak MB", pool.megabytes("controller", "VmHWM"), goal=500)
            pool.muster("cancel", "1")
            pool.muster("pool", "stop")
            began = time.perf_counter()
            pool.start()
            figure("seconds to start again", time.perf_counter() - began, goal=3)
            figure("the new controller's peak MB", pool.megabytes("controller", "VmHWM"), goal=500)


def retry() -> None:
    print(f"\n{RETRIED:,} single elements of a file of {COMMANDS:,} commands, all of which have ended")
    Path("sweep").write_text("".join(f"./simulate --input case-{number:07}.dat\n" for number in range(COMMANDS)))
    elements = [f"1_{number}" for number in range(1, COMMANDS + 1)]
    with running("retry") as pool:
        pool.muster("submit", "--hold", "--commands", "sweep")
        # Named one by one, each element gets a record of its own, as if it had run.
        for first in range(0, COMMANDS, RETRIED):
            pool.muster("cancel", *elements[first : first + RETRIED])
        began = time.perf_counter()
        pool.muster("retry", *elements[:: COMMANDS // RETRIED])
        figure("seconds to retry them", time.perf_counter() - began, goal=1)
        waiting = json.loads(pool.muster("jobs", "--json", "--elements", "--state", "pending"))["jobs"]
        assert len(waiting) == RETRIED


def soak() -> None:
    print(f"\n{SOAK:,} jobs, of which every tenth writes and fails")
    with running("soak") as pool:
        for done in range(SOAK // 10, SOAK + 1, SOAK // 10):
            pool.muster("submit", "--array", f"1-{SOAK // 100}", "ls", "/no-such-file")
            pool.muster("wait", pool.muster("submit", "--array", f"1-{SOAK * 9 // 100}", "true").strip())
            time.sleep(0.1)
            sizes = f"controller {pool.megabytes('controller'):.1f} MB, keeper {pool.megabytes('keeper'):.1f} MB"
            print(f"  after {done:7,}: {sizes}, {pool.descriptors()} descriptors", flush=True)


# The journal must lie on a real disk.
main(throughput, latency, batch_commands, million, retry, soak, folder="/var/tmp")
