"""Keeps a HyperQueue server and worker, and runs COUNT tasks of `true` for each line written to the pipe `go`.

HyperQueue's own wait looks once a second, so a last task, with a lower priority, writes to the pipe `done`.
"""

import importlib
import sys
from pathlib import Path

hyperqueue = importlib.import_module("hyperqueue")
local = importlib.import_module("hyperqueue.cluster")

with local.LocalCluster(str(Path("hyperqueue").resolve()), local.WorkerConfig()) as cluster:
    client = cluster.client()
    while True:
        job = hyperqueue.Job()
        for _ in range(int(sys.argv[1]) - 1):
            job.program(["true"], stdout=None, stderr=None)
        job.program(["sh", "-c", "echo > done"], stdout=None, stderr=None, priority=-1)
        description = job._build(client)
        if not Path("go").read_text():
            break
        client.connection.submit_job(description)
