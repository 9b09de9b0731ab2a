"""The real front with simulated hosts: what a fence and a flood of output cost the root of the tree."""

import os
import subprocess
import time
from pathlib import Path

from harness import BASE_ENV, MUSTER, figure, main

RANKS_PER_NODE = 100


def measure(nodes: int, lines: int) -> float:
    """Gives the front's own CPU time, without that of the simulated hosts."""
    Path("hosts").write_text("".join(f"node{node} slots={RANKS_PER_NODE}\n" for node in range(nodes)))
    command = [MUSTER, "run", "--hostfile", "hosts", "-n", str(nodes * RANKS_PER_NODE), "flood", str(lines)]
    began = time.monotonic()
    front = subprocess.Popen(command, env=BASE_ENV | {"PATH": f"{Path.cwd()}:/usr/bin:/bin"}, stdout=subprocess.PIPE)
    written = int(subprocess.check_output(["wc", "-c"], stdin=front.stdout))
    os.waitid(os.P_PID, front.pid, os.WEXITED | os.WNOWAIT)
    ticks = Path(f"/proc/{front.pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    seconds = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    _, status, usage = os.wait4(front.pid, 0)
    assert (status, written) == (0, nodes * RANKS_PER_NODE * lines * 80)
    costs = (
        f"{seconds:.2f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB at the peak, {time.monotonic() - began:.1f} s in all"
    )
    print(f"  {nodes:6,} nodes, {written / 1e6:4.0f} MB of output: {costs}", flush=True)
    return seconds


def fence_and_flood() -> None:
    Path("ssh").symlink_to(os.environ["SIMULATED_HOSTS"])
    for title, lines in ("Start, fence and end", 0), ("The same with ten lines from each rank", 10):
        print(f"\n{title}, {RANKS_PER_NODE} ranks a node")
        small, large = measure(1000, lines), measure(10_000, lines)
        figure("CPU time for a node, at 10,000 / at 1,000", large / small / 10)


main(fence_and_flood)
