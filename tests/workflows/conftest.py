import json
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest


@pytest.fixture
def dask_cluster(tmp_path_factory):
    """A scheduler's address and its two workers' processes, all on 127.0.0.1 and without a dashboard."""
    from distributed import Client

    folder = tmp_path_factory.mktemp("dask")
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start(kind, *arguments):
            command = [sys.executable, "-m", f"distributed.cli.dask_{kind}", *arguments, *local]
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        scheduler, file = start("scheduler", "--port", "0", "--scheduler-file", "s.json"), folder / "s.json"
        while not (file.exists() and file.read_text().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        workers = [start("worker", address, "--no-nanny", "--nthreads", "1", "--local-directory", ".") for _ in "ab"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
        yield address, workers
