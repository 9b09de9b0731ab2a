"""Uses a pool as docs/api.md tells a stranger to. The argument names the function to run."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from typing import Any

Json = dict[str, Any]


class PoolError(Exception):
    pass


class Pool:
    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(f"{os.environ['MUSTER_POOL']}/state/api")
        self.lines = self.socket.makefile("rb")

    def send(self, request: str, tag: int | None = None, **fields: Any) -> None:
        self.socket.sendall(json.dumps({"version": 1, "tag": tag, request: fields}).encode() + b"\n")

    def reply(self) -> Json:
        reply: Json = json.loads(self.lines.readline())
        return reply

    def receive(self) -> Json:
        reply = self.reply()
        if "error" in reply:
            raise PoolError(reply["error"]["kind"])
        answer: Json = reply["ok"]
        return answer

    def call(self, request: str, **fields: Any) -> Json:
        self.send(request, **fields)
        return self.receive()

    def error(self, request: str, **fields: Any) -> str:
        self.send(request, **fields)
        return str(self.reply().get("error", {}).get("kind"))

    def submit(self, *argv: str, **more: Any) -> int:
        return int(self.call("submit", spec=spec(*argv, **more))["id"])

    def listed(self, **filters: Any) -> str:
        return " ".join(map(name_of, self.call("list", **filters)["jobs"]))


def spec(*argv: str, app: Json | None = None, queueing: Json | None = None, **more: Any) -> Json:
    request = {"apps": [{"program": {"argv": argv}, **(app or {})}], "resources": {"queueing": queueing or {}}}
    return {"folder": os.getcwd(), "environment": {"PATH": "/usr/bin:/bin"}, "request": request, **more}


def array(last: int) -> Json:
    return {"array": {"spans": [{"first": 1, "last": last, "step": 1}]}}


def name_of(row: Json) -> str:
    return str(row["id"]) if row["element"] is None else f"{row['id']}_{row['element']}"


def muster(*words: str) -> str:
    return subprocess.run([os.environ["MUSTER"], *words], check=True, stdout=subprocess.PIPE, text=True).stdout


def same(actual: Any, expected: Any) -> None:
    assert actual == expected, f"{actual!r} is not {expected!r}"


def kill_controller() -> None:
    process = os.pidfd_open(Pool().call("status")["controller"])
    signal.pidfd_send_signal(process, signal.SIGKILL)
    while subprocess.run([os.environ["MUSTER"], "pool", "status"], check=False, capture_output=True).returncode != 1:
        time.sleep(0.01)


def every_request() -> None:
    pool = Pool()
    demand = {"memory": {"per_node": 50}, "devices": [{"name": "gpu", "count": 1, "per": "task"}]}
    gated = pool.submit("./gate", "g", app={"resources": {"demand": demand}})
    variables = {"PATH": "/usr/bin:/bin", "MUSTER_ARRAY_INDEX": "9", "ODD": {"bytes": [255]}}
    after = {"dependencies": {"on": [["success", gated]]}}
    echo = 'printf %s "$MUSTER_ARRAY_INDEX$ODD"; kill -9 $$'
    killed = pool.submit("sh", "-c", echo, queueing=after, environment=variables, output="out.%j")
    same(pool.call("wait", jobs=[gated], timeout=0.01)["ended"], False)
    same(pool.call("why", job=killed)["reason"], "it depends on job 1")
    same(pool.call("describe", id=killed)["spec"]["output"], "out.%j")
    same(pool.call("forecast", spec=spec("true"))["now"], True)
    same(pool.call("active", before=killed, since=0)["jobs"], [{"id": 1, "element": None}])
    same(pool.call("resize", job=gated, change={"add_cpus": 1})["nodes"][0]["gres"][0]["name"], "gpu")
    same(pool.call("reserve", name="night", demands=[{"tasks": 1}], delay=600, length=60)["name"], "night")
    same(pool.call("drain", nodes=["n2"], drained=True), {})
    status = pool.call("status")
    same([node["state"] for node in status["nodes"]], ["busy", "drained"])
    same(status["nodes"], json.loads(muster("nodes", "--json"))["nodes"])
    same(pool.call("unreserve", name="night"), {})
    same(pool.call("act", verb="cancel", jobs=[]), {"done": [], "refused": []})
    acted = pool.call("act", verb="hold", jobs=[gated, killed, 9])
    same([it["error"]["kind"] for it in acted["refused"]], ["wrong-state", "no-such-job"])
    same(pool.call("act", verb="release", all=True)["done"], acted["done"])

    # A wait holds up no later request.
    pool.send("wait", tag=1)
    pool.send("status", tag=2)
    same(pool.reply()["tag"], 2)
    open("g.open", "w").close()
    same(pool.receive()["counts"]["failed"], 1)
    rows = pool.call("list")["jobs"]
    same(rows, json.loads(muster("jobs", "--json"))["jobs"])
    same([rows[1][field] for field in ("status", "signal", "folder")], [137, 9, os.getcwd()])
    assert rows[1]["peak_bytes"] > 0 and rows[1]["cpu_seconds"] >= 0, rows
    with open(rows[1]["output"], "rb") as output:
        same(output.read(1), b"\xff")
    same(pool.call("stop"), {})
    same(pool.lines.readline(), b"")


def filters() -> None:
    pool = Pool()
    pool.call("wait", jobs=[pool.submit("true", name="old")])
    middle = time.time()
    pool.submit("sh", "-c", "[ $MUSTER_ARRAY_INDEX != 2 ]", name="sweep", queueing=array(3))
    pool.call("wait")
    pool.submit("true", name="a,b", queueing={"held": True})
    dropped = pool.submit("true", queueing={"held": True, **array(4_000_000_000)})
    pool.call("act", verb="cancel", jobs=[dropped])
    end = time.time()
    cases: list[tuple[Json, str, str]] = [
        ({"names": ["old", "a,b"]}, "--name old --name a,b", "1 3"),
        ({"names": ["swee"]}, "--name swee", ""),
        ({"since": middle}, f"--since @{middle}", "2 3 4"),
        ({"until": middle}, f"--until @{middle}", "1"),
        ({"since": end, "elements": True}, f"--since @{end} --elements", "3"),
        ({"since": end - 3600, "states": ["failed"], "elements": True}, "--since 1h --state failed --elements", "2_2"),
        ({"jobs": ["2_3", 1], "states": ["completed"], "until": 0}, "2_3 1 --state completed --until 1970-01-01", ""),
    ]
    for filters, words, expected in cases:
        same(pool.listed(**filters), expected)
        same(" ".join(map(name_of, json.loads(muster("jobs", "--json", *words.split()))["jobs"])), expected)
    same(pool.listed(jobs=[]), "")
    pages, after = [], None
    while (page := pool.call("list", jobs=[1, 2, 3], elements=True, limit=2, after=after))["jobs"]:
        pages.append(" ".join(map(name_of, page["jobs"])))
        if (after := page["next"]) is None:
            break
    same(pages, ["1 2_1", "2_2 2_3", "3"])
    muster("pool", "stop")
    same(muster("jobs", "--name", "old").splitlines()[1].split()[:2], ["1", "completed"])


def mistakes() -> None:
    pool = Pool()
    for line, kind in [
        (b"", "malformed"),
        (b"\xff\0", "malformed"),
        (b"[" * 100_000, "malformed"),
        (b'{"status": {}}', "unsupported-version"),
        (b'{"version": 2, "status": {}}', "unsupported-version"),
        (b'{"version": 1, "fly": {}}', "unknown-request"),
    ]:
        pool.socket.sendall(line + b"\n")
        same(pool.reply()["error"]["kind"], kind)
    running = pool.submit("./gate", "g")
    deep: Json = {"has": "x"}
    for _ in range(100):
        deep = {"all": [deep]}
    cases: list[tuple[str, Json, str]] = [
        ("status", {"verbose": True}, "invalid-request"),
        ("submit", {"spec": spec("true", colour="red")}, "invalid-request"),
        ("submit", {"spec": spec("true", app={"resources": {"demand": {"features": deep}}})}, "invalid-request"),
        ("submit", {"spec": {}}, "refused"),
        ("submit", {"spec": spec("true", app={"count": 99})}, "refused"),
        ("submit", {"spec": spec("true", is_attached=True)}, "refused"),
        ("list", {"limit": 20_001}, "invalid-request"),
        ("list", {"jobs": [0]}, "no-such-job"),
        ("wait", {"jobs": ["1_1"]}, "no-such-job"),
        ("wait", {"timeout": 1e300}, "invalid-request"),
        ("act", {"verb": "cancel", "jobs": [1], "all": True}, "invalid-request"),
        ("resize", {"job": running, "change": {"add_cpus": 0}}, "refused"),
        ("resize", {"job": running, "change": {"add_nodes": 2**32 - 1}}, "refused"),
        ("reserve", {"name": "r", "demands": []}, "invalid-request"),
        ("reserve", {"name": "r", "demands": [{"cpus_per_task": 0}]}, "refused"),
        ("unreserve", {"name": "r"}, "no-such-reservation"),
        ("drain", {"nodes": ["n9"], "drained": True}, "no-such-node"),
        ("reload", {"description": {"build": "0.1.0+0", "value": "{}"}}, "other-build"),
        ("events", {"after": "1-1"}, "cursor-expired"),
    ]
    for request, fields, kind in cases:
        same((request, fields, pool.error(request, **fields)), (request, fields, kind))

    # Absurd times neither start a job nor end the controller.
    for seconds in (2**64 - 1, 1.8e19):
        for request in ("forecast", "submit"):
            absurd = spec("true", queueing={"delay": seconds})
            absurd["request"]["supervision"] = {"time_limit": seconds}
            pool.send(request, spec=absurd)
            pool.reply()
    same(pool.listed(states=["running", "completed", "failed"]), "1")


def long_line() -> None:
    pool = Pool()
    try:
        for _ in range(1025):
            pool.socket.sendall(b" " * 2**20)
    except BrokenPipeError:
        pass
    same(pool.reply()["error"]["kind"], "line-too-long")
    same(Pool().listed(), "")


def read_until(pool: Pool, last: str) -> tuple[str, str]:
    """Gives the events as text, and the cursor behind them."""
    story: list[str] = []
    while last not in story:
        event = pool.receive()
        story.append(f"{event['event']} {name_of(event['job']) if 'job' in event else event['node']}")
    return ", ".join(story), event["cursor"]


def follow(cursor: str) -> Pool:
    pool = Pool()
    same(pool.call("events", after=cursor)["cursor"], cursor)
    return pool


def resumed_events() -> None:
    start = Pool().call("events")["cursor"]
    Pool().submit("./gate", "g")
    Pool().call("drain", nodes=["n2"], drained=True)
    story, cursor = read_until(follow(start), "drained n2")
    same(story, "submitted 1, started 1, drained n2")

    Pool().submit("./gate", "h", queueing={"held": True})
    kill_controller()
    open("g.open", "w").close()
    muster("pool", "start")
    events = follow(cursor)
    story, cursor = read_until(events, "ended 1")
    same(story, "submitted 2, ended 1")

    muster("release", "2")
    muster("pool", "stop")
    same(read_until(events, "requeued 2")[0], "released 2, started 2, requeued 2")
    same(events.reply()["error"]["kind"], "stopping")
    muster("pool", "start")
    words = [os.environ["MUSTER"], "events", "--json", "--after", cursor]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as command:
        assert command.stdout
        told = [json.loads(command.stdout.readline())["event"] for _ in range(5)]
        same(told, ["listening", "released", "started", "requeued", "started"])
        muster("pool", "stop")
    same(command.returncode, 0)


def expired_cursor() -> None:
    pool, watcher = Pool(), Pool()
    held = pool.submit("true", queueing={"held": True, **array(30_000)})
    cursor = watcher.call("events")["cursor"]
    elements = [f"{held}_{element}" for element in range(1, 20_002)]
    pool.call("act", verb="cancel", jobs=elements)
    # Whoever listens gets them all, however many come at once.
    story, last = read_until(watcher, f"ended {elements[-1]}")
    same(story.count("ended"), len(elements))
    same(Pool().error("events", after=cursor), "cursor-expired")
    watcher.socket.shutdown(socket.SHUT_RDWR)
    pool.call("act", verb="retry", jobs=elements)
    same(Pool().error("events", after=last), "cursor-expired")


def events_amid_crashes() -> None:
    """Every job is submitted, started and ended once, as a reader who always goes on from its cursor hears it."""
    cursor = Pool().call("events")["cursor"]
    for delay in (0, 0.002, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16):
        pool = Pool()
        for _ in range(10):
            pool.send("submit", spec=spec("true", queueing=array(3)))
        time.sleep(delay)
        kill_controller()
        muster("pool", "start")
    pool = Pool()
    pool.call("wait")
    jobs, runs = pool.listed().split(), pool.listed(elements=True).split()
    pool.call("drain", nodes=["n1"], drained=True)
    story = read_until(follow(cursor), "drained n1")[0].split(", ")
    same([line for line in story if line.startswith("submitted")], [f"submitted {job}" for job in jobs])
    for run in runs:
        life = [line.split()[0] for line in story if line.split()[1] == run]
        # A start that never reached the keeper is taken back.
        same(" ".join(life).replace("started requeued ", ""), "started ended")
    assert runs


globals()[sys.argv[1]]()
