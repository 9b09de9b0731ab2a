"""Every test has a real pool of two nodes, which both run on this machine."""

from collections.abc import Iterator
from pathlib import Path

import muster
import pytest


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("cluster.conf").write_text("NodeName=n[1-2] CPUs=2 RealMemory=2000\n")


@pytest.fixture
def pool(in_own_folder: None) -> Iterator[muster.Pool]:
    with muster.Pool("pool", launcher="fork", cluster="cluster.conf") as started:
        yield started


@pytest.fixture
def executor(pool: muster.Pool) -> Iterator[muster.Executor]:
    with muster.Executor(pool) as started:
        yield started
        # A test that has failed may leave calls that would never end.
        pool.stop()


@pytest.fixture(params=["jobs", "workers"])
def either(request: pytest.FixtureRequest, executor: muster.Executor) -> muster.Executor:
    """Calls must behave alike as jobs and on warm workers."""
    return executor.options(workers=1) if request.param == "workers" else executor
