"""Runs Python functions and commands as jobs of a muster pool.

with muster.Executor() as executor:
    print(executor.submit(pow, 2, 10).result())
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from ._errors import (
    DependencyFailed,
    Error,
    JobFailed,
    NodeLost,
    OutOfMemory,
    PoolStopped,
    Refused,
    RemoteError,
    TimeLimit,
)

if TYPE_CHECKING:
    from ._executor import Executor
    from ._future import Future
    from ._options import Options
    from ._pool import Pool
else:
    # Every job imports this package too, and should not pay for asyncio.
    def __getattr__(name: str) -> object:
        if name not in ("Executor", "Future", "Options", "Pool"):
            raise AttributeError(f"module 'muster' has no attribute {name!r}")
        return getattr(importlib.import_module(f"._{name.lower()}", __name__), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "DependencyFailed",
    "Error",
    "Executor",
    "Future",
    "JobFailed",
    "NodeLost",
    "Options",
    "OutOfMemory",
    "Pool",
    "PoolStopped",
    "Refused",
    "RemoteError",
    "TimeLimit",
]
