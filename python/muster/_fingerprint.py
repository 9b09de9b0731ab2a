"""A digest of a call that is the same in every process, which its pickle is not.

Pickles differ with the order of sets, with which equal objects are one, and with line numbers.
"""

from __future__ import annotations

import copyreg
import dis
import enum
import functools
import hashlib
import pickle
import sys
import types
from collections.abc import Iterable
from concurrent import futures
from contextlib import suppress
from typing import Any

from . import _outcome
from ._future import Future

PLAIN = (type(None), type(...), type(NotImplemented), bool, float, complex, str)


def fingerprint(value: object) -> str:
    return _Walk().digest(value).hex()[:32]


def _hash(kind: str, parts: Iterable[bytes | memoryview]) -> bytes:
    digest = hashlib.sha256(kind.encode("utf-8", "surrogatepass") + b"\0")
    for part in parts:
        digest.update(part)
    return digest.digest()


def _is_importable(thing: Any) -> bool:
    found: object = None if thing.__module__ == "__main__" else sys.modules.get(thing.__module__)
    for name in thing.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is thing or thing.__module__ == "builtins"


@functools.lru_cache
def _names_in(code: types.CodeType) -> set[str]:
    """The global variables that it reads."""
    own = {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return own.union(*inner)


def _parts_of_function(function: types.FunctionType) -> object:
    used = sorted(_names_in(function.__code__) & function.__globals__.keys())
    variables = [(name, function.__globals__[name]) for name in used]
    return function.__code__, function.__defaults__, function.__kwdefaults__, function.__closure__, variables


def _parts_of_class(cls: type) -> object:
    """Its bases, methods and constants. The rest is the bookkeeping of `dataclass`, `Enum` and their like."""
    parts: list[object] = [cls.__bases__]
    for name, value in sorted(vars(cls).items()):
        if isinstance(value, (staticmethod, classmethod)):
            value = value.__func__
        elif isinstance(value, property):
            value = value.fget
        if isinstance(value, types.FunctionType):
            if value.__module__ == cls.__module__:
                parts.append((name, value))
        elif not name.startswith("_") and not hasattr(type(value), "__get__"):
            parts.append((name, value))
    return parts


def _parts_of_object(value: object) -> object:
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        reduced = reducer(value) if reducer else value.__reduce_ex__(5)
    except TypeError:
        # A stream, a property or a view, which only cloudpickle can take.
        return _outcome.dumps(value)
    if isinstance(reduced, str):
        module = getattr(value, "__module__", None)
        return module, reduced, getattr(value, "__wrapped__", None) if module == "__main__" else None
    if isinstance(value, (set, frozenset)):
        return type(value), set(value), reduced[2:]
    # The fourth and the fifth are iterators over a container's items.
    return [list(part) if index in (3, 4) and part is not None else part for index, part in enumerate(reduced)]


class _Walk:
    def __init__(self) -> None:
        self._depths: dict[int, int] = {}

    def digest(self, value: Any) -> bytes:
        kind = type(value)
        if kind in PLAIN:
            return _hash(repr(value), [])
        if kind is int:
            return _hash(hex(value), [])
        if id(value) in self._depths:
            return _hash(f"cycle {self._depths[id(value)]}", [])
        self._depths[id(value)] = len(self._depths)
        try:
            return self._digest_of_parts(value)
        finally:
            del self._depths[id(value)]

    def _digest_of_parts(self, value: Any) -> bytes:
        kind = type(value)
        if kind in (bytes, bytearray, memoryview, pickle.PickleBuffer):
            return _hash("bytes", [pickle.PickleBuffer(value).raw()])
        if kind in (list, tuple):
            return _hash(kind.__name__, map(self.digest, value))
        if kind in (set, frozenset):
            return _hash("set", sorted(map(self.digest, value)))
        if kind in (dict, types.MappingProxyType):
            return _hash("dict", map(self.digest, value.items()))
        if isinstance(value, futures.Future):
            if not isinstance(value, Future) or value._identity is None:
                raise ValueError(f"a call with a key can wait only for calls with a key, and not for {value!r}")
            return _hash(f"future {value._identity}", [])
        if kind in (types.GetSetDescriptorType, types.MemberDescriptorType):
            return _hash(f"attribute {value.__qualname__}", [])
        if isinstance(value, types.ModuleType):
            return _hash(f"module {value.__name__}", [])
        if isinstance(value, (types.FunctionType, type)):
            name = f"{value.__module__} {value.__qualname__}"
            if _is_importable(value):
                return _hash(name, [])
            parts = _parts_of_class(value) if isinstance(value, type) else _parts_of_function(value)
            return _hash(name, [self.digest(parts)])
        if isinstance(value, enum.Enum):
            return _hash("member", [self.digest((kind, value.name, value.value))])
        if kind is types.CodeType:
            return self.digest((value.co_code, value.co_consts, value.co_names, value.co_varnames))
        if kind is types.CellType:
            with suppress(ValueError):
                return self.digest([value.cell_contents])
            return _hash("empty cell", [])
        if kind is types.MethodType:
            return self.digest((value.__self__, value.__func__))
        return _hash("object", [self.digest(_parts_of_object(value))])
