"""Melts a Lennard-Jones crystal at nine temperatures, in the pool that MUSTER_POOL names, and prints the energies.

Each run notes its temperature in `ended`. Those above 3 stop half-way until the file `go` is there.
"""

import os
import re
import subprocess
from pathlib import Path

import muster

INPUT = """
units lj
lattice fcc 0.8442
region box block 0 5 0 5 0 5
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create ${T} 87287 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
run 50
if "${T} > 3" then "shell sh half-way"
run 50
print "energy $(etotal)"
print ${T} append ended screen no
"""


def energy(run: "subprocess.CompletedProcess[str]") -> float:
    assert "2 MPI tasks" in run.stdout
    return float(re.findall(r"^energy (\S+)", run.stdout, flags=re.MULTILINE)[-1])


if not Path("in.melt").exists():
    Path("in.melt").write_text(INPUT)
    Path("half-way").write_text("hostname >>stopped; until [ -e go ]; do sleep 0.1; done\n")
with muster.Executor(os.environ["MUSTER_POOL"], key="melt") as executor:
    node = executor.options(ranks=2, exclusive=True, time=240, env={"OMP_NUM_THREADS": "1"})
    runs = [node.submit_command(["lmp", "-log", "none", "-var", "T", str(T), "-in", "in.melt"]) for T in range(1, 10)]
    print(*(f"{value:.1f}" for value in executor.map(energy, runs)))
