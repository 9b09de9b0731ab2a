"""Values, exceptions, resources and dependencies."""

import asyncio
import concurrent.futures
import os
import random
import threading
from pathlib import Path
from typing import Any

import muster
import pytest
from support import command, eventually, gated, open_gate, output_of, rank, states


def test_lambdas_closures_and_local_classes_travel_both_ways(either: muster.Executor) -> None:
    class Point:
        def __init__(self, x: int) -> None:
            self.x = x

    offset = 10
    moved = either.submit(lambda point, *, fn: Point(point.x + offset + fn), Point(1), fn=100).result()
    assert isinstance(moved, Point) and moved.x == 111
    assert list(either.map(pow, [2, 3], [5, 2])) == [32, 9]


def test_large_values_of_several_ranks_arrive_whole(either: muster.Executor) -> None:
    noise = random.Random(1).randbytes(3_000_000)
    assert either.submit(lambda data: data[::-1], noise).result() == noise[::-1]
    results: Any = either.options(ranks=3).submit(lambda data: data[rank() :], noise).result()
    assert results == [noise, noise[1:], noise[2:]]


def test_one_rank_gives_a_list_too(either: muster.Executor) -> None:
    result: Any = either.options(ranks=1).submit(rank).result()
    assert result == [0]


def test_an_exception_comes_with_its_traceback(either: muster.Executor) -> None:
    def fail() -> None:
        raise KeyError("absent")

    error = either.submit(fail).exception()
    assert isinstance(error, KeyError) and error.args == ("absent",)
    assert 'in fail\n    raise KeyError("absent")' in str(error.__cause__) and "_task.py" not in str(error.__cause__)


def test_what_cannot_be_pickled_is_an_error(either: muster.Executor) -> None:
    def fail() -> None:
        raise ValueError("held", threading.Lock())

    with pytest.raises(TypeError, match="pickle"):
        either.submit(print, threading.Lock())
    with pytest.raises(TypeError, match="pickle"):
        either.submit(threading.Lock).result()
    with pytest.raises(muster.RemoteError, match="ValueError.*held"):
        either.submit(fail).result()


def test_a_call_has_the_callers_folder_and_the_options(either: muster.Executor) -> None:
    Path("below").mkdir()
    where = either.options(env={"COLOUR": "a b=c"}, chdir=Path("below"), cpus_per_task=2, job_name="painter")
    future = where.submit(lambda: (os.environ["COLOUR"], os.getcwd(), os.environ["MUSTER_JOB_HOSTS"]))
    assert future.result() == ("a b=c", os.path.abspath("below"), "n1:2")
    assert command("jobs", str(future.job))["jobs"][0]["name"] == "painter"


def test_futures_are_the_pools_dependencies_and_leave_no_files(executor: muster.Executor) -> None:
    first = executor.submit(gated, 3)
    second = executor.submit(lambda nested: nested["terms"][0] + 1, {"terms": [first]})
    third = executor.options(after=[second]).submit_command(["true"])
    eventually(lambda: states() == ["running", "pending", "pending"])
    assert "job 1" in command("why", "2")["reason"]
    open_gate()
    assert second.result() == 4 and third.result().returncode == 0
    assert executor.submit(pow, first, second).result() == 81
    executor.shutdown()
    assert os.listdir("pool/state/python/calls") == []


def test_any_kind_of_future_can_be_an_argument(either: muster.Executor) -> None:
    foreign: concurrent.futures.Future[int] = concurrent.futures.Future()
    warm, echo = either.options(workers=1).submit(gated, 1), either.submit_command(["echo", "3"])
    total = either.submit(lambda a, b, c: a + b + int(c.stdout), warm, foreign, echo)
    foreign.set_result(2)
    open_gate()
    assert total.result() == 6


def test_a_failure_reaches_the_calls_that_depend_on_it(either: muster.Executor) -> None:
    failing = either.submit(lambda: gated(1) / 0)
    child = either.submit(abs, failing)
    grandchild = either.submit(abs, child)
    open_gate()
    assert isinstance(error := grandchild.exception(), muster.DependencyFailed)
    assert error.__cause__ is child.exception() and isinstance(error.__cause__, muster.DependencyFailed)
    assert isinstance(error.__cause__.__cause__, ZeroDivisionError)


def test_a_command_gets_its_words_unchanged(executor: muster.Executor) -> None:
    assert executor.submit_command(["printf", "[%s]", "a b", ":", "$HOME", ""]).result().stdout == "[a b][:][$HOME][]"
    executor.submit_command(["touch", os.fsdecode(b"\xff")]).result()
    assert os.path.exists(b"\xff")
    error = executor.submit_command(["sh", "-c", "echo no input >&2; exit 3"]).exception()
    assert isinstance(error, muster.JobFailed) and error.status == 3 and "no input" in str(error)


def test_the_standard_librarys_waiters_take_the_futures(either: muster.Executor) -> None:
    async def power() -> Any:
        return await asyncio.get_running_loop().run_in_executor(either, pow, 2, 4)

    assert asyncio.run(power()) == 16
    futures = [either.submit(abs, -number) for number in range(4)]
    assert sorted(future.result() for future in concurrent.futures.as_completed(futures)) == [0, 1, 2, 3]


def test_a_callback_can_submit(either: muster.Executor) -> None:
    later: list[muster.Future[int]] = []
    either.submit(gated, -1).add_done_callback(lambda done: later.append(either.submit(abs, done.result())))
    open_gate()
    eventually(lambda: later)
    assert later[0].result() == 1


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"cpus_per_tsk": 2}, ValueError, "did you mean '--cpus-per-task'"),
        ({"ranks": 0}, ValueError, "--ntasks"),
        ({"time": "10"}, TypeError, "number of seconds"),
        ({"time": 0}, ValueError, "above zero"),
        ({"array": "1-3"}, TypeError, "no option 'array'"),
        ({"workers": 2, "output": "log"}, ValueError, "jobs of their own"),
        ({"after": [7]}, TypeError, "list of futures"),
    ],
)
def test_a_bad_option_is_named_at_once(executor: muster.Executor, options: Any, kind: Any, words: str) -> None:
    with pytest.raises(kind, match=words):
        executor.options(**options)


def test_the_initializers_globals_reach_the_calls(pool: muster.Pool) -> None:
    assert (
        output_of("""
        import muster

        def prepare(start):
            global count
            count = start

        def step():
            global count
            count += 1
            return count

        with muster.Executor("pool", initializer=prepare, initargs=(10,)) as executor:
            for way in executor, executor.options(workers=1):
                print([way.submit(step).result() for _ in range(2)])
    """)
        == "[11, 11]\n[11, 12]\n"
    )


def test_the_initializers_globals_reach_methods_and_functions_among_the_arguments(pool: muster.Pool) -> None:
    printed = output_of("""
        import muster

        offset = 0

        class Prepare:
            def __call__(self):
                global offset
                offset = 10

        class Shift:
            def __call__(self, x):
                return x + offset

        with muster.Executor("pool", initializer=Prepare(), workers=1) as executor:
            print(executor.submit(Shift(), 1).result(), executor.submit(sum, map(lambda x: x + offset, [2])).result())
    """)
    assert printed == "11 12\n"


def test_a_pool_of_its_own_shows_prints_and_goes_with_the_process() -> None:
    shown = output_of("""
        import muster

        executor = muster.Executor()
        print(executor.folder, flush=True)
        executor.submit(print, "without a shutdown")
    """)
    folder, printed = shown.splitlines()
    assert printed == "without a shutdown" and not os.path.exists(folder)
