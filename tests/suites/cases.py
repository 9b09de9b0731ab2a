"""The cases of the outside suites: how each is started, and what it means to pass."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

TOOLS = Path(os.environ.get("MUSTER_TEST_TOOLS", "/opt/muster-test-tools"))
BUILT = TOOLS / "suites"
MPI4PY = TOOLS / "mpi4py-source"

PMIX_COMPLAINT = r"(PMIx_|Purge).*(?<!correctly) (failed|wrong)|ERROR!"

# With UCX, MPICH cannot open a port under any launcher, because its address does not fit into the name.
SHORT_PORTS = "MPIR_CVAR_CH4_NETMOD=ofi"

Judge = Callable[[int, str], bool]


@dataclass
class Case:
    """`script` runs in a copy of `folder`, with the launcher and the programs of the prefix `library` on its PATH."""

    suite: str
    name: str
    library: str
    script: str
    passes: Judge
    seconds: int = 30
    folder: Path | None = None


def mpich_judge(rule: str) -> Judge:
    """MPICH's own rules, except that a launcher may say what has happened."""
    wants_failure = rule != ""
    wants_word = rule in ("", "TestStatusNoErrors")
    return lambda status, output: (status != 0) == wants_failure and ("no errors" in output.lower() or not wants_word)


def mpich() -> Iterator[Case]:
    for testlist in sorted(BUILT.glob("mpich/*/testlist")):
        for program, ranks, *words in filter(None, map(str.split, testlist.read_text().splitlines())):
            pairs = [word.split("=", 1) for word in words]
            env, flags, args, rule, limit = (
                " ".join(value for key, value in pairs if key == wanted)
                for wanted in ("env", "mpiexecarg", "arg", "resultTest", "timeLimit")
            )
            # One test checks that the launcher obeys this variable.
            env += " MPIEXEC_TIMEOUT=2" if program == "timeout" else ""
            if testlist.parent.name == "spawn":
                env += f" {SHORT_PORTS}"
                # A test passes without spawning if its world fills the universe, as it may on few cores.
                flags += " -usize INFINITE" if ranks != "1" else ""
            script = f"{env} mpiexec {flags} -n {ranks} ./{program} {args}"
            name = "-".join([program, ranks, *re.findall(r"^\d+$", args)])
            seconds = 10 if limit == "10" or testlist.parent.name == "ft" else 60
            suite = f"mpich-{testlist.parent.name}"
            yield Case(suite, name, "mpich5", script, mpich_judge(rule), seconds, testlist.parent)


def pmix_judge(wanted: int) -> Judge:
    """Most examples exit with 0 whatever they have found."""
    return lambda status, output: status == wanted and not re.search(PMIX_COMPLAINT, output)


def pmix() -> Iterator[Case]:
    for path in sorted((BUILT / "pmix").iterdir()):
        variants = {"group": ["", "--add-members", "--test-query"]}.get(path.name, [""])
        flags = {"pset": "--pset sea"}.get(path.name, "")
        judge = pmix_judge(1 if path.name in ("bad_exit", "fault") else 0)
        for suite, hosts in (("pmix-one-host", "head:8"), ("pmix-two-hosts", "h1:4,h2:4")):
            for args in variants:
                # `resolve` spawns itself under this name.
                script = f"ln -s {path} node_map; mpirun --host {hosts} --map-by node --bind-to none -n 4 {flags} {path} {args}"
                yield Case(suite, path.name + args, "openmpi5", script, judge, 20)


def succeeds(status: int, _: str) -> bool:
    return status == 0


def mpi4py(library: str, launcher: str) -> Iterator[Case]:
    def case(name: str, script: str) -> Case:
        return Case(f"mpi4py-{library}", name, library, script, succeeds, 90)

    tests = f"python {MPI4PY}/test/main.py"
    for path in sorted(MPI4PY.glob("test/test_*.py")):
        yield case(path.stem, f"{launcher} -n 2 {tests} {path.stem}")
    # These skip their spawns when there are several ranks.
    futures = f"{MPI4PY}/demo/futures/test_futures.py"
    yield case("test_util_pool-alone", f"{launcher} -n 1 {tests} test_util_pool")
    yield case("futures-spawned", f"{launcher} -n 1 python {futures}")
    yield case("futures-shared", f"{launcher} -n 2 python -m mpi4py.futures {futures}")
    if library == "openmpi5":
        for ranks in (1, 2, 3, 4):
            yield case(f"test_ulfm-on-{ranks}", f"{launcher} --with-ft ulfm -n {ranks} {tests} test_ulfm")
    else:
        # The script gives a server only a quarter of a second to start.
        patient = "sleep() { command sleep 3; }; export -f sleep"
        yield case("service", f"{patient}; {SHORT_PORTS} bash {MPI4PY}/demo/futures/test_service.sh")


def every_case() -> list[Case]:
    # Ranks that spin make a busy machine run into the time limits.
    mpirun = "OMPI_MCA_mpi_yield_when_idle=1 mpirun --oversubscribe --bind-to none"
    return [*mpich(), *pmix(), *mpi4py("mpich5", f"{SHORT_PORTS} mpiexec"), *mpi4py("openmpi5", mpirun)]
