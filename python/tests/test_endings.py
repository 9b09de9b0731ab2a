"""A future always ends, and says how."""

import concurrent.futures
import os
import signal
import subprocess
import time
from pathlib import Path

import muster
import pytest
from support import MUSTER, command, eventually, gated, is_alive, open_gate, script, starts, states


def test_the_time_limit_is_for_each_call(either: muster.Executor) -> None:
    with pytest.raises(muster.TimeLimit):
        either.options(time=0.3).submit(time.sleep, 600).result()


def test_too_much_memory(either: muster.Executor) -> None:
    with pytest.raises(muster.OutOfMemory):
        either.options(mem=60).submit(lambda: gated(b"x" * (200 << 20))).result()


def test_a_crash_fails_only_its_own_call(either: muster.Executor) -> None:
    crash, later = either.submit(lambda: os.kill(os.getpid(), signal.SIGSEGV)), either.submit(abs, -1)
    assert type(error := crash.exception()) is muster.JobFailed and error.status == 139 and "SIGSEGV" in str(error)
    assert type(either.submit(os._exit, 0).exception()) is muster.JobFailed
    assert later.result() == 1


def test_a_lost_node_ends_one_call_and_moves_another(either: muster.Executor) -> None:
    with subprocess.Popen([MUSTER, "pool", "join", "--pool=pool", "--launcher=fork", "--host=spare:2"]) as join:
        command("pool", "drain", "n[1-2]")
        eventually(lambda: len(command("nodes")["nodes"]) == 3)
        doomed, moved = either.options(no_requeue=True).submit(gated, 1), either.submit(gated, 2)
        eventually(lambda: len(starts()) == 2)
        join.kill()
    assert isinstance(doomed.exception(), muster.NodeLost)
    command("pool", "undrain", "n1")
    open_gate()
    assert moved.result() == 2 and len(starts()) == 3


def test_a_call_that_no_node_could_hold_is_refused(either: muster.Executor) -> None:
    with pytest.raises(muster.Refused, match="refused"):
        either.options(cpus_per_task=3).submit(abs, 1).result()


def test_a_failing_initializer_fails_the_calls(either: muster.Executor) -> None:
    broken = either.options(initializer=divmod, initargs=(1, 0))
    assert all(isinstance(future.exception(), ZeroDivisionError) for future in [broken.submit(int) for _ in range(3)])


def test_cancel_ends_a_running_call_and_drops_a_waiting_one(either: muster.Executor) -> None:
    whole = either.options(nodelist="n1", exclusive=True)
    running, waiting, last = (whole.submit(gated, number) for number in range(3))
    eventually(lambda: starts() and running.running())
    assert not waiting.running() and waiting.cancel() and running.cancel()
    assert concurrent.futures.wait([running, waiting]).done == {running, waiting}
    eventually(lambda: not is_alive(starts()[0]))
    open_gate()
    assert last.result() == 2 and not last.cancel() and len(starts()) == 2


def test_a_job_that_is_cancelled_from_outside_cancels_its_future(executor: muster.Executor) -> None:
    future = executor.submit(gated, 1)
    eventually(future.running)
    command("cancel", str(future.job))
    with pytest.raises(concurrent.futures.CancelledError):
        future.result()


def test_shutdown_drops_only_what_has_not_started(either: muster.Executor) -> None:
    whole = either.options(nodelist="n1", exclusive=True)
    running, waiting = whole.submit(gated, 1), whole.submit(gated, 2)
    eventually(running.running)
    either.shutdown(wait=False, cancel_futures=True)
    open_gate()
    assert waiting.cancelled() and running.result() == 1
    with pytest.raises(RuntimeError, match="after shutdown"):
        whole.submit(abs, 1)


def test_stopping_the_pool_ends_the_futures(either: muster.Executor, pool: muster.Pool) -> None:
    whole = either.options(nodelist="n1", exclusive=True)
    futures = [whole.submit(gated, number) for number in range(2)]
    eventually(starts)
    pool.stop()
    assert [type(future.exception()) for future in futures] == [muster.PoolStopped] * 2
    with pytest.raises(muster.PoolStopped, match="muster pool start"):
        muster.Executor("pool")


def test_stopping_the_pool_ends_a_call_whose_worker_still_waits(executor: muster.Executor, pool: muster.Pool) -> None:
    future = executor.options(workers=1, hold=True).submit(abs, -1)
    eventually(lambda: states() == ["pending"])
    pool.stop()
    assert isinstance(future.exception(), muster.PoolStopped)


def test_calls_go_on_under_a_new_controller() -> None:
    controller = command("pool", "start")["controller"]
    with muster.Executor("pool") as executor:
        before = executor.submit(gated, 1)
        eventually(before.running)
        os.kill(controller, signal.SIGKILL)
        meanwhile = executor.submit(abs, -2)
        open_gate()
        eventually(lambda: not is_alive(controller))
        command("pool", "start")
        assert (before.result(), meanwhile.result(), len(starts())) == (1, 2, 1)
    assert states() == ["completed"] * 2
    command("pool", "stop")


def test_idle_workers_give_way_to_a_job(executor: muster.Executor) -> None:
    warm = executor.options(workers=1)
    first = warm.submit(os.getpid).result()
    assert warm.submit(os.getpid).result() == first
    executor.options(ranks=4).submit_command(["true"]).result()
    assert warm.submit(os.getpid).result() != first


@pytest.mark.parametrize("block", ["with executor:", "if True:"])
def test_ctrl_c_cancels_all_but_the_jobs_with_a_key(pool: muster.Pool, block: str) -> None:
    with script(f"""
        import sys
        sys.path.append({str(Path(__file__).parent)!r})
        import muster, support

        executor = muster.Executor("pool")
        {block}
            futures = [executor.options(**options).submit(support.gated, 1) for options in [dict(key="k"), dict()]]
            executor.options(workers=1).submit(support.gated, 1).result()
    """) as process:
        eventually(lambda: len(starts()) == 3)
        process.send_signal(signal.SIGINT)
    eventually(lambda: states().count("running") == 1)
    assert states()[:2] == ["running", "cancelled"]


def test_a_killed_caller_leaves_no_worker_and_no_pool_of_its_own() -> None:
    with script("""
        import muster, os, time

        with muster.Executor(workers=1) as executor:
            print(executor.folder, executor.submit(os.getpid).result(), flush=True)
            executor.submit(time.sleep, 600)
    """) as process:
        assert process.stdout
        folder, worker = process.stdout.readline().split()
        process.kill()
    eventually(lambda: not is_alive(int(worker)))
    eventually(lambda: subprocess.run([MUSTER, "pool", "status", "--pool", folder], check=False).returncode == 1)


def test_short_calls_run_once_each_around_a_crash_a_long_call_and_a_cancelled_one(executor: muster.Executor) -> None:
    def call(number: int) -> int:
        with open("ran", "a") as file:
            print(number, file=file)
        if number == 300:
            os._exit(3)
        # The first of these waits for a call that has very likely been sent to the same worker.
        while (number == 600 and "601" not in Path("ran").read_text().split()) or number == 900:
            time.sleep(0.01)
        return number

    warm = executor.options(workers=3)
    futures = [warm.submit(call, number) for number in range(1200)]
    eventually(lambda: sum(not future.done() for future in futures) == 1)
    assert futures.pop(900).cancel() and isinstance(futures.pop(300).exception(), muster.JobFailed)
    assert [future.result() for future in futures] == [number for number in range(1200) if number not in (300, 900)]
    executor.shutdown()
    assert sorted(map(int, Path("ran").read_text().split())) == list(range(1200))
