"""Functions that the tests submit, and ways to look at the pool. Jobs import this, so it must not import pytest."""

import json
import os
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

MUSTER = str(Path(sys.executable).with_name("muster"))
PATIENCE = 60


def command(*words: str) -> Any:
    return json.loads(subprocess.check_output([MUSTER, *words, "--json", "--pool", "pool"]))


def states() -> list[str]:
    return [row["state"] for row in command("jobs")["jobs"]]


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def script(text: str) -> Iterator["subprocess.Popen[str]"]:
    Path("script.py").write_text(textwrap.dedent(text))
    with subprocess.Popen([sys.executable, "script.py"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
            process.wait(PATIENCE)
        finally:
            process.kill()


def output_of(text: str) -> str:
    with script(text) as process:
        return process.communicate(timeout=PATIENCE)[0]


def is_alive(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}")


def gated(value: Any, gate: str = "gate") -> Any:
    """Notes its start and its process, and returns once the gate's file is there."""
    with open("started", "a") as file:
        print(os.getpid(), file=file)
    eventually(Path(gate).exists)
    return value


def starts() -> list[int]:
    return [int(line) for line in Path("started").read_text().split()] if Path("started").exists() else []


def open_gate() -> None:
    Path("gate").touch()


def rank() -> int:
    return int(os.environ["MUSTER_RANK"])
