"""Gives seeded random sequences of Slurm's batch commands to real Slurm and to a pool, and compares what they list.

After each command, the listings of both must become equal. `run` starts this inside the Slurm test bed.
"""

import difflib
import os
import random
import re
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

COMMANDS_IN_A_SEQUENCE = 25
SECONDS_TO_AGREE = 15
# With this many at most, no job waits for CPUs. The order in which such jobs start is the scheduler's own.
MOST_UNFINISHED = 4

# A job runs its steps, and then waits for the file that lets it end.
SCRIPT = """#!/bin/sh
number=$1 code=$2
shift 2
for step; do srun -N1 -n1 -J "step$step" sh -c "exit $step"; done
until [ -e "go.$number" ]; do sleep 0.2; done
exit "$code"
"""

LISTINGS = [
    "squeue -h -o %i|%j|%T|%t|%P|%u|%D|%C|%c|%l|%k|%K|%f|%Z|%o",
    "squeue -h -r -t PD -O JobArrayID:|,Name:|,StateCompact:|,Reason:|,NumTasks:|,TimeLimit:|,Partition:|,Requeue:|",
    "squeue -h -t R,S -o %i|%D|%m|%b|%y|%v",
    "sinfo -o %P|%a|%l|%L|%D|%N|%c|%m|%G|%f|%z",
    "sinfo -h -p main -o %C",
]
# Slurm's accounts lag by seconds, so they are compared only at the end.
ACCOUNTS = [
    "sacct -n -P -s CD,F -S now-1hour -E now -o JobID,JobName,State,ExitCode,NNodes,NTasks,Timelimit,ReqMem",
    "sacct -X -s CD,F -S now-1hour -E now -o JobName,Partition,AllocCPUS,State,ExitCode",
]
# This one is given the ids. By time alone, Slurm leaves out held jobs and some elements of a throttled array.
NAMED_ACCOUNTS = "sacct -X -n -P -o JobID,JobName,State,Partition,NNodes,WorkDir,Comment -j"
RECORD_KEYS = "JobName JobState Reason Requeue Restarts BatchFlag ExitCode TimeLimit Partition CPUs/Task Comment"


@dataclass
class Side:
    """Real Slurm or the pool. Each has a folder of its own, and its own ids for the same jobs."""

    folder: Path
    env: dict[str, str]
    ids: list[str] = field(default_factory=list)

    def run(self, words: list[str]) -> subprocess.CompletedProcess[str]:
        words = [re.sub(r"@(\d+)", lambda found: self.ids[int(found[1])], word) for word in words]
        return subprocess.run(words, cwd=self.folder, env=self.env, capture_output=True, text=True, check=False)

    def listing(self, words: list[str]) -> list[str]:
        done = self.run(words)
        text = (done.stdout + done.stderr).replace(str(self.folder), "FOLDER")
        # Slurm forgets the elements of an array that was cancelled while it was held.
        text = re.sub(r"_\[\S+?\](?=\|[^|]*\|CANCELLED)", "", text)
        lines = re.sub(r"CANCELLED by \d+", "CANCELLED", text).splitlines()
        if words[0] == "sinfo":
            return sorted(lines)
        numbers = {id: f"@{number}" for number, id in enumerate(self.ids)}
        return sorted(re.sub(r"^\d+", lambda found: numbers.get(found[0], found[0]), line) for line in lines)

    def record(self, job: int) -> list[str]:
        shown = dict(re.findall(r"(\S+?)=(\S*)", self.run(["scontrol", "show", "job", f"@{job}"]).stdout))
        if shown.get("JobState") == "CANCELLED":
            # Slurm keeps the reason for which the job had waited.
            del shown["Reason"]
        return [f"@{job} {key}={shown.get(key)}" for key in RECORD_KEYS.split()]

    def state(self, listings: list[str], shown_jobs: list[int]) -> list[str]:
        lines = []
        for listing in listings:
            lines += [f"$ {listing}", *self.listing(listing.split())]
        return lines + [line for job in shown_jobs for line in self.record(job)]


@dataclass
class Job:
    number: int
    elements: list[int]
    is_held: bool
    is_dependent: bool
    is_suspended: bool = False
    has_started: bool = False


class Difference(Exception):
    pass


class Sequence:
    def __init__(self, seed: int, sides: list[Side]) -> None:
        self.random = random.Random(seed)
        self.sides = sides
        self.unfinished: list[Job] = []

    def both(self, *words: str) -> list[str]:
        print(" ".join(words), flush=True)
        slurm, pool = (side.run(list(words)) for side in self.sides)
        if slurm.returncode != pool.returncode:
            raise Difference(f"Slurm: {slurm.returncode} {slurm.stderr}\npool: {pool.returncode} {pool.stderr}")
        return [slurm.stdout.strip(), pool.stdout.strip()] if slurm.returncode == 0 else []

    def some(self, chance: float, *choices: str) -> list[str]:
        return self.random.choice(choices).split() if self.random.random() < chance else []

    def submit(self) -> None:
        number = len(self.sides[0].ids)
        flags = self.some(0.7, f"-J job{number}", f"--job-name=j.{number}", f"--job-n {number}th")
        flags += self.some(0.6, "-n 2", "-N 2", "-c 2", "-n 2 -c 2", "-N 2 --ntasks-per-node=2", "-n 999")
        flags += self.some(0.4, "--mem=200", "--mem-per-cpu=50M", "--mem 1G")
        flags += self.some(0.5, "-t 10", "-t 0:10:0", "--time=90:00", "-t 1-2")
        flags += self.some(0.3, "-p short", "-p main", "-p none")
        flags += self.some(0.3, "--comment=why", "--no-requeue", "-C fast", "--nice=5")
        elements = self.random.choice([[], [], [], [1, 2], [0, 2, 4]])
        if elements:
            flags += ["-a", "1-2" if len(elements) == 2 else "0-4:2%2"]
        is_held = self.random.random() < 0.3
        flags += ["-H"] if is_held else []
        singles = [job for job in self.unfinished if not job.elements]
        is_dependent = bool(singles) and not is_held and self.random.random() < 0.4
        if is_dependent:
            kind = self.random.choice(["afterok", "afterany", "afternotok", "after"])
            flags += ["-d", f"{kind}:@{self.random.choice(singles).number}"]
        code, steps = self.random.choice(["0", "0", "3"]), self.some(0.7, "0", "0 2")
        ids = self.both("sbatch", "--parsable", "-o", "/dev/null", *flags, "job", str(number), code, *steps)
        for side, id in zip(self.sides, ids):
            side.ids.append(id)
        if ids:
            self.unfinished.append(Job(number, elements, is_held, is_dependent))

    def change(self, job: Job) -> None:
        name = f"@{job.number}"
        is_single = not job.elements
        if job.is_suspended:
            job.is_suspended = False
            self.both("scontrol", "resume", name)
            return
        choices = ["cancel"]
        if job.has_started:
            choices += ["finish", "finish", "finish", "suspend" if is_single else "cancel element"]
        else:
            choices += ["release", "release"] if job.is_held else ["hold"]
        choices += ["update", "update"] if is_single else []
        match self.random.choice(choices):
            case "cancel":
                self.both("scancel", name)
            case "cancel element":
                self.both("scancel", f"{name}_{self.random.choice(job.elements)}")
            case "finish":
                self.both("touch", f"go.{job.number}")
                self.await_end(job)
            case "suspend":
                job.is_suspended = True
                self.both("scontrol", "suspend", name)
            case "hold" | "release":
                job.is_held = not job.is_held
                self.both("scontrol", "uhold" if job.is_held else "release", name)
            case _:
                setting = self.random.choice(["TimeLimit=20", "TimeLimit=1:00:00", "Comment=new", "Requeue=0"])
                self.both("scontrol", "update", f"JobId={name}", setting)

    def await_end(self, job: Job) -> None:
        deadline = time.monotonic() + SECONDS_TO_AGREE
        while time.monotonic() < deadline and self.sides[0].run(["squeue", "-h", "-j", f"@{job.number}"]).stdout:
            time.sleep(0.1)

    def agree(self, listings: list[str]) -> None:
        shown_jobs = [job.number for job in self.unfinished if not job.elements]
        deadline = time.monotonic() + SECONDS_TO_AGREE
        while True:
            slurm, pool = (side.state(listings, shown_jobs) for side in self.sides)
            if slurm == pool and not any("COMPLETING" in line for line in slurm):
                break
            if time.monotonic() > deadline:
                raise Difference("\n".join(difflib.unified_diff(slurm, pool, "Slurm", "pool", n=1, lineterm="")))
            time.sleep(0.2)
        rows = self.sides[0].listing(["squeue", "-h", "-o", "%F %t"])
        self.unfinished = [job for job in self.unfinished if any(row.startswith(f"@{job.number} ") for row in rows)]
        for job in self.unfinished:
            job.has_started = f"@{job.number} R" in rows

    def run(self) -> None:
        for _ in range(COMMANDS_IN_A_SEQUENCE):
            if self.random.randrange(MOST_UNFINISHED) >= len(self.unfinished):
                self.submit()
            else:
                self.change(self.random.choice(self.unfinished))
            self.agree(LISTINGS)
        self.both("scancel", "--me")
        jobs = ",".join(f"@{number}" for number in range(len(self.sides[0].ids)))
        self.agree([*LISTINGS, *ACCOUNTS, f"{NAMED_ACCOUNTS} {jobs}"])


def start_sides() -> list[Side]:
    top = Path.cwd()
    pool_env = {**os.environ, "MUSTER_POOL": str(top / "pool"), "PATH": f"{top}/links:{os.environ['PATH']}"}
    conf = Path(pool_env.pop("SLURM_CONF"))
    subprocess.run(["./muster", "link", "links", "--batch"], check=True, capture_output=True)
    subprocess.run(["./muster", "pool", "start", "--launcher=fork", f"--cluster={conf}"], env=pool_env, check=True)
    sides = [Side(top / "of-slurm", dict(os.environ)), Side(top / "of-pool", pool_env)]
    for side in sides:
        side.folder.mkdir()
        (side.folder / "job").write_text(SCRIPT)
    return sides


def main() -> int:
    first, count = map(int, sys.argv[1:])
    sides = start_sides()
    for seed in range(first, first + count):
        print(f"== seed {seed}")
        try:
            Sequence(seed, sides).run()
        except Difference as difference:
            print(f"The pool differs from Slurm:\n{difference}")
            return 1
    print(f"{count * COMMANDS_IN_A_SEQUENCE} commands gave the same listings")
    return 0


sys.exit(main())
