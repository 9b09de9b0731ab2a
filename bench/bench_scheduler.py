"""The scheduler on a large, full cluster with a long queue, by way of `muster simulate`."""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import MUSTER, Contender, figure, interleave

NODES, CORES = 10_000, 64
# So many jobs come at the start: enough to fill the cluster and leave about 10,000 waiting.
FIRST_JOBS = 14_000
# Work arrives as fast as this part of the cluster gets it done, which keeps the queue near its first length.
LOAD = 0.991
CLUSTER = f"""SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=bf_max_job_test=100
NodeName=n[1-{NODES}] Sockets=2 CoresPerSocket={CORES // 2} RealMemory=256000
"""


def write_workload(path: Path, jobs: int) -> None:
    """70% take one core, 25% up to a node, 5% up to 256 nodes. Each runs for 30 to 100% of its time limit."""
    chance, work, lines = random.Random(1), 0.0, []
    for _ in range(jobs):
        kind, minutes = chance.random(), chance.randint(10, 240)
        if kind < 0.95:
            cores = 1 if kind < 0.70 else chance.randint(2, CORES)
            args = ["-N1", f"-n{cores}"]
        else:
            nodes = chance.randint(2, 256)
            cores, args = nodes * CORES, [f"-N{nodes}", f"--ntasks-per-node={CORES}"]
        runtime = round(minutes * 60 * chance.uniform(0.3, 1))
        work += cores * runtime
        lines.append((work / (NODES * CORES * LOAD), runtime, [*args, f"-t{minutes}"]))
    head_start = lines[FIRST_JOBS][0]
    with path.open("w") as file:
        for due, runtime, args in lines:
            print(json.dumps({"at": round(max(due - head_start, 0), 2), "runtime": runtime, "args": args}), file=file)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        cluster, runs = Path(folder, "slurm.conf"), []
        cluster.write_text(CLUSTER)
        for jobs in (100_000, 1_000_000):
            workload = Path(folder, f"{jobs}.jsonl")
            # In a child, since a command's peak memory would include what this process had when it started that.
            subprocess.run(["/usr/bin/python3", "-B", __file__, str(workload), str(jobs)], check=True)
            runs.append(Contender(f"{jobs:,} jobs", [MUSTER, "simulate", "--cluster", str(cluster), str(workload)]))
        tenth, whole = runs
        subprocess.run(whole.argv, check=True)
        interleave(f"Simulating {NODES:,} nodes of {CORES} cores", runs, rounds=3, limit=400)
    figure("seconds for a million jobs", whole.median, 60)
    figure("peak MB", whole.peak_mb, 1024)
    figure("cost of ten times the jobs", whole.median / tenth.median, 12)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        write_workload(Path(sys.argv[1]), int(sys.argv[2]))
    else:
        main()
