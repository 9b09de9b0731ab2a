"""Trivial calls through muster.Executor, beside ProcessPoolExecutor, executorlib and HyperQueue's Python API.

Each run is a whole Python process, so it includes the imports and the start and stop of the pool and its workers.
"""

import compileall
import os
import shutil
from pathlib import Path

from harness import MUSTER, ROOT, TOOLS, Contender, figure, interleave, main

CALLS = 2_000
# The ways that start an interpreter for each call get fewer.
FEWER = {"muster-jobs": 200, "hyperqueue": 200, "executorlib": 20}
NAMES = {
    "muster-workers": "muster, warm workers",
    "processes": "ProcessPoolExecutor",
    "executorlib-workers": "executorlib, warm workers",
    "muster-jobs": "muster, a job for each",
    "hyperqueue": "HyperQueue",
    "executorlib": "executorlib, default",
}


def calls() -> None:
    # As pip would install it.
    shutil.copytree(ROOT / "python/muster", "packages/muster")
    compileall.compile_dir("packages", quiet=1)
    os.mkdir("bin")
    os.symlink(MUSTER, "bin/muster")
    here, peers = Path.cwd(), TOOLS / "python-peers/bin"
    env = {"PYTHONPATH": f"{here}/packages", "PATH": f"{here}/bin:{peers}:/usr/bin:/bin", "HOME": str(here)}

    def contender(way: str, count: int) -> Contender:
        argv = [str(peers / "python"), "-B", str(ROOT / "bench/python_calls.py"), way, str(count)]
        return Contender(f"{NAMES[way]}, {count:,} call{'s' * (count > 1)}", argv, env)

    many = {way: contender(way, FEWER.get(way, CALLS)) for way in NAMES}
    one = {way: contender(way, 1) for way in FEWER}
    interleave("Trivial calls", [*many.values(), *one.values()], rounds=5, limit=120)
    seconds = {way: many[way].median for way in NAMES}
    for way, count in FEWER.items():
        # Only the cost of each further call is scaled, and not that of the start.
        each = (many[way].median - one[way].median) / (count - 1)
        seconds[way] = one[way].median + each * (CALLS - 1)
        figure(f"seconds for {CALLS:,} calls, extrapolated, {NAMES[way]}", seconds[way])
    for way, goal in {"processes": 5, "executorlib": 0.1, "hyperqueue": 0.1, "executorlib-workers": None}.items():
        figure(f"warm workers' time over that of {NAMES[way]}", seconds["muster-workers"] / seconds[way], goal)


# The journal must lie on a real disk.
main(calls, folder="/var/tmp")
