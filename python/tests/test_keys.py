"""Calls that outlive their process, and the files that this takes."""

import os
import random
import stat
import subprocess
import sys
from pathlib import Path
from typing import Any

import muster
import pytest
from muster._fingerprint import fingerprint
from support import command, eventually, gated, open_gate, output_of, script, starts, states

SWEEP = f"""
    import sys
    sys.path.append({str(Path(__file__).parent)!r})
    import muster, support

    def square(x):
        return support.gated(x * x, "." if x == 1 else "gate")

    with muster.Executor("pool", key="sweep") as executor:
        squares = [executor.submit(square, x) for x in (1, 2, 3)]
        print(executor.submit(sum, squares).result())
"""


def test_a_new_process_goes_on_where_a_killed_one_was(pool: muster.Pool) -> None:
    with script(SWEEP) as first:
        eventually(lambda: states() == ["completed", "running", "running", "pending"])
        first.kill()
    # Other line numbers make no other calls.
    with script("\n\n" + SWEEP) as second:
        open_gate()
        assert second.communicate()[0] == "14\n"
    assert output_of(SWEEP) == "14\n"
    assert states() == ["completed"] * 4 and len(starts()) == 3


def test_attach_gives_the_futures_of_a_process_that_has_left(executor: muster.Executor) -> None:
    output_of(f"""
        import sys
        sys.path.append({str(Path(__file__).parent)!r})
        import muster, support

        executor = muster.Executor("pool", key="night")
        executor.submit(support.gated, "morning")
        executor.submit(divmod, 1, 0)
        executor.submit_command(["echo", "noon"])
    """)
    waiting, failed, command = executor.attach("night")
    assert isinstance(failed.exception(), ZeroDivisionError) and command.result().stdout == "noon\n"
    assert not waiting.done()
    open_gate()
    assert waiting.result() == "morning" and len(states()) == 3 and executor.attach("day") == []


@pytest.mark.parametrize("workers", [None, 1])
def test_only_new_changed_and_failed_calls_run_again(pool: muster.Pool, workers: Any) -> None:
    def run(*calls: Any, **options: Any) -> list[Any]:
        with muster.Executor(pool, key="k", workers=workers, **options) as executor:
            futures = [executor.submit(*call) for call in calls]
            return [type(future.exception()) if future.exception() else future.result() for future in futures]

    noise, read = (os.urandom, 8), (Path.read_text, Path("input"))
    first, second, missing = run(noise, noise, read)
    assert first != second and missing is FileNotFoundError
    Path("input").write_text("there")
    again = run((os.urandom, 9), noise, noise, noise, read, time=600)
    assert len(again[0]) == 9 and again[1:3] == [first, second] and again[3] not in (first, second)
    assert again[4] == "there" and run(noise, env={"A": "b"}) != [first]


def test_forget_cancels_the_jobs_and_drops_the_results(executor: muster.Executor) -> None:
    keyed = executor.options(key="k")
    first, running = keyed.submit(os.urandom, 8).result(), keyed.submit(gated, 1)
    eventually(running.running)
    executor.forget("k")
    assert running.cancelled() and states() == ["completed", "cancelled"] and executor.attach("k") == []
    assert keyed.submit(os.urandom, 8).result() != first


def test_a_command_with_another_input_is_another_call(pool: muster.Pool) -> None:
    for name in "first", "second":
        Path(name).write_text(name)
        with muster.Executor(pool, key="k", input=name) as executor:
            assert executor.submit_command(["cat"]).result().stdout == name


def test_a_refused_call_runs_once_its_options_are_mended(pool: muster.Pool) -> None:
    with muster.Executor(pool, key="k", mem="1T") as executor:
        assert isinstance(executor.submit(abs, -1).exception(), muster.Refused)
    with muster.Executor(pool, key="k", mem="1G") as executor:
        assert executor.submit(abs, -1).result() == 1


def test_jobs_that_the_pool_has_forgotten_neither_block_a_call_nor_run_on_attach(pool: muster.Pool) -> None:
    def length() -> "muster.Future[int]":
        with muster.Executor(pool, key="k") as executor:
            return executor.submit(len, executor.submit(Path.read_text, Path("input")))

    assert isinstance(length().exception(), muster.DependencyFailed)
    command("forget", "--all")
    with muster.Executor(pool) as executor:
        assert {type(future.exception()) for future in executor.attach("k")} == {muster.Error}
    assert states() == []
    Path("input").write_text("there")
    assert length().result() == 5


def test_a_key_is_refused_where_it_could_not_be_kept(executor: muster.Executor) -> None:
    with pytest.raises(ValueError, match="only for calls with a key"):
        executor.options(key="k").submit(abs, executor.submit(abs, 1))
    with pytest.raises(ValueError, match="keeps its folder"):
        muster.Executor(key="k")


def test_pickles_are_the_owners_alone_and_are_not_loaded_otherwise(pool: muster.Pool) -> None:
    mask = os.umask(0)
    try:
        with muster.Executor(pool, key="k") as executor:
            executor.submit(abs, -1)
    finally:
        os.umask(mask)
    made = list(Path("pool/state/python").rglob("*"))
    assert not any(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in made)
    (value,) = (path for path in made if path.name.startswith("value"))
    for opened in value, value.parent:
        opened.chmod(0o720)
        with muster.Executor(pool) as executor, pytest.raises(muster.Refused, match="other users can write"):
            executor.attach("k")[0].result()
        opened.chmod(0o700)


def test_a_fingerprint_is_the_same_in_every_process_and_follows_the_code() -> None:
    text = """if True:
        import dataclasses, enum, functools, logging, pathlib, re
        from muster._fingerprint import fingerprint

        class Kind(enum.Enum):
            HOT = 1

        @dataclasses.dataclass
        class Case:
            names: set
            kind: Kind = Kind.HOT
            def cost(self):
                return len(self.names) * SCALE

        SCALE, log = 2, logging.getLogger("sweep")

        def solve(case, depth=3):
            log.info("%s", re.compile("a+"))
            return case.cost() if case.kind in {"x", "y", "z"} else solve(case, depth - 1)

        print(fingerprint((functools.partial(solve, depth=1), Case({"a", "b", "c", pathlib.Path("d")}))))
    """

    def printed(program: str, seed: int) -> bytes:
        return subprocess.check_output([sys.executable, "-c", program], env={"PYTHONHASHSEED": str(seed)})

    changes = [("= 2,", "= 3,"), ("len(self", "max(self"), ("depth - 1", "depth - 2"), ("HOT = 1", "HOT = 2")]
    assert printed(text, 1) == printed("\n\n" + text, 2)
    assert len({printed(text.replace(*change), 1) for change in [("", ""), *changes]}) == 1 + len(changes)


def test_values_have_one_fingerprint_exactly_if_they_are_alike() -> None:
    chance = random.Random(7)

    def value(depth: int) -> Any:
        if depth == 0 or chance.random() < 0.3:
            return chance.choice([None, True, 0, 1, 1.0, "", "1", "None", b"", b"1"])
        items = [value(depth - 1) for _ in range(chance.randrange(3))]
        return chance.choice([items, tuple(items), dict(enumerate(items))])

    pairs = {(repr(one), fingerprint(one)) for one in (value(3) for _ in range(3000))}
    assert len(pairs) == len({text for text, _ in pairs}) == len({digest for _, digest in pairs}) > 500
