"""A local Dask worker: ``python -m bridge.simulation.worker ADDRESS DIRECTORY CREDENTIALS_FD``.

Dask's own local workers start through multiprocessing, which runs the user's script again unless
it has a ``__main__`` guard. This one is an ordinary program that exits with its parent.
"""

import asyncio
import os
import pickle
import shutil
import sys

import dask
from distributed import Security, Worker

from bridge.processes import exit_with_parent
from bridge.simulation.cluster import DASK_CONFIG, LOOPBACK


async def _run_worker(address: str, directory: str, security: Security) -> None:
    async with Worker(
        address,
        host=LOOPBACK,
        protocol="tls",
        security=security,
        dashboard=False,
        dashboard_address=f"{LOOPBACK}:0",
        nthreads=1,
        memory_limit=0,
        local_directory=directory,
    ) as worker:
        worker.http_server.stop()
        await worker.finished()


if __name__ == "__main__":
    exit_with_parent(lambda: shutil.rmtree(sys.argv[2], ignore_errors=True))
    dask.config.set(DASK_CONFIG)
    with os.fdopen(int(sys.argv[3]), "rb") as pipe:
        credentials = pickle.load(pipe)
    asyncio.run(_run_worker(sys.argv[1], sys.argv[2], credentials))
    os._exit(0)  # A fit may still be running, and its result has no receiver.
