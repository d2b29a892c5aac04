"""The pool of Dask workers: local processes, or those of a running scheduler."""

import logging
import os
import pickle
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any

from bridge.errors import EngineError, InputError, Option
from bridge.processes import kill_child, spawn_child
from bridge.simulation.definition import check_integer_option

if TYPE_CHECKING:
    from distributed import Client, Future, Security

LOOPBACK = "127.0.0.1"
MAX_WORKERS = 512
DASK_CONFIG: dict[str, Any] = {
    # Dask always starts an HTTP server. Ours have no routes, and are stopped after start-up.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # A long fit can hold the GIL and block the heartbeat. A closed socket still signals a crash.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.allowed-failures": 2,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.tick.limit": "1h",
}
_TIMEOUT_SECONDS = 20
_MAX_CRASHES_PER_WORKER = 12


class WorkerPool(AbstractContextManager["WorkerPool"]):
    """Workers that start on first use and stop at the end of the ``with`` block.

    They are `count` local processes (by default one per core), or the workers of the running Dask
    scheduler at the address `scheduler`.
    """

    def __init__(self, count: int | None = None, scheduler: str | None = None) -> None:
        if count is not None and scheduler is not None:
            raise InputError(
                t"A scheduler has its own workers. Drop {Option('workers', count)} or "
                t"{Option('scheduler', scheduler)}."
            )
        check_integer_option(Option("workers", count), 1, MAX_WORKERS)
        self.count, self.scheduler = count, scheduler
        # The crashes since the last finished task.
        self.crash_count = 0
        self._stack = ExitStack()
        self._processes: list[subprocess.Popen[bytes]] = []
        # None selects the TLS settings in the user's Dask configuration.
        self._security: Security | None = None

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @cached_property
    def temporary_directory(self) -> str:
        """A directory that local workers remove even if this process is killed."""
        directory = tempfile.TemporaryDirectory(prefix="scedbridge-", ignore_cleanup_errors=True)
        return self._stack.enter_context(directory)

    @cached_property
    def client(self) -> Client:
        from distributed import Client

        # Dask logs every lost worker at length. Fatal losses reach the user as an EngineError.
        logger = logging.getLogger("distributed")
        self._stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        address = self.scheduler or self._start_local_cluster()
        try:
            client = Client(
                address, timeout=_TIMEOUT_SECONDS, set_as_default=False, security=self._security
            )
        except (TypeError, RuntimeError) as error:
            raise EngineError(
                f"The address {address} does not match Dask's TLS configuration ({error}). Give a "
                "tls:// address and set distributed.comm.tls, as docs/simulation.md shows."
            ) from None
        except (OSError, ValueError) as error:
            raise EngineError(
                t"No Dask scheduler answers at {address} ({error}). Start one with "
                t"`dask scheduler`, or drop {Option('scheduler')} to work on this machine."
            ) from None
        self._stack.callback(client.close)
        return client

    def count_threads(self) -> int:
        """Return the number of tasks that can run at once, after replacing crashed workers."""
        client = self.client
        if self.scheduler:
            return sum(self._call_scheduler(client.nthreads).values())
        for index, process in enumerate(self._processes):
            if process.poll() is not None:
                self.crash_count += 1
                if self.crash_count > _MAX_CRASHES_PER_WORKER * len(self._processes):
                    self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - 1000))
                    log_tail = f" {self._log.read().decode(errors='replace')}".rstrip()
                    raise EngineError(
                        t"Workers keep crashing (exit status {process.returncode}); memory may be "
                        t"insufficient, so lower {Option('workers')}.{log_tail}"
                    )
                kill_child(process)
                self._processes[index] = self._spawn_worker()
        return len(self._processes)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future:
        return self._call_scheduler(self.client.submit, function, *arguments, pure=False)

    def _call_scheduler(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            if self.client.status == "running":
                return method(*arguments, **options)
        except Exception as error:
            # The exception's type depends on whether the client has detected the disconnection.
            if self.client.status == "running" and not isinstance(error, OSError):
                raise
        raise EngineError("The Dask scheduler was lost.")

    def _start_local_cluster(self) -> str:
        """Start a scheduler and its workers, and return the scheduler's address."""
        import dask.system
        from distributed import LocalCluster, Security

        self._log = self._stack.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        config = dask.config.set(DASK_CONFIG, temporary_directory=self.temporary_directory)
        self._stack.enter_context(config)
        # Any local user can reach a loopback port, and Dask runs whatever a peer sends.
        self._security = Security.temporary()
        cluster: Any = LocalCluster(
            n_workers=0,
            host=LOOPBACK,
            protocol="tls://",
            security=self._security,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
            silence_logs=logging.CRITICAL,
        )
        self._stack.callback(cluster.close)
        cluster.loop.add_callback(cluster.scheduler.http_server.stop)
        self._address = cluster.scheduler_address
        for _ in range(self.count or dask.system.CPU_COUNT):
            self._processes.append(self._spawn_worker())
        return self._address

    def _spawn_worker(self) -> subprocess.Popen[bytes]:
        """Start a worker. It reads the credentials from a pipe, whose buffer holds them all."""
        read_fd, write_fd = os.pipe()
        with os.fdopen(read_fd, "rb"):
            with os.fdopen(write_fd, "wb") as pipe:
                pickle.dump(self._security, pipe)
            process = spawn_child(
                "bridge.simulation.worker",
                *(self._address, self.temporary_directory, str(read_fd)),
                variables={"TMPDIR": self.temporary_directory},
                log=self._log,
                pass_fds=(read_fd,),
            )
        self._stack.callback(kill_child, process)
        return process
