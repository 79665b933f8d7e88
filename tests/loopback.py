"""A real Dask scheduler and two worker processes, listening on the loopback interface only."""

import subprocess
import sys
from contextlib import contextmanager

from distributed import Client

PRIVATE = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask_cluster(folder):
    """Yield the scheduler's address and the workers' processes. They run in `folder`, away from the test's files."""
    contact = str(folder / "scheduler.json")

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *PRIVATE, "--scheduler-file", contact]
        return subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    scheduler = start("scheduler", "--port", "0")
    workers = [start("worker", "--no-nanny", "--nthreads", "1", "--local-directory", str(folder)) for _ in range(2)]
    try:
        with Client(scheduler_file=contact, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, workers
    finally:
        for process in (*workers, scheduler):
            process.kill()
            process.wait()
