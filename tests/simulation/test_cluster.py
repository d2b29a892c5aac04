import asyncio
import ipaddress
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from distributed import LocalCluster, Security
from distributed.comm import connect
from pandas.testing import assert_frame_equal

from bridge.errors import EngineError, InputError
from bridge.simulation import cluster
from bridge.simulation.cluster import WorkerPool
from bridge.simulation.generators.general import general
from bridge.simulation.runner import run_simulation


def test_local_cluster_listens_on_loopback_only(build_definition, workers, tmp_path):
    run_simulation(build_definition(), tmp_path, workers)
    parent = psutil.Process()
    listening = {
        (process.pid, connection.laddr.ip)
        for process in [parent, *parent.children(recursive=True)]
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN or connection.type == socket.SOCK_DGRAM
    }
    assert len({pid for pid, _ in listening}) >= 2
    assert all(ipaddress.ip_address(address).is_loopback for _, address in listening)


def list_listening_ports(process):
    sockets = process.net_connections()
    return {entry.laddr.port for entry in sockets if entry.status == psutil.CONN_LISTEN}


async def request_identity(address, connection_arguments):
    comm = await connect(address, timeout=1, **connection_arguments)
    try:
        await comm.write({"op": "identity"})
        return await comm.read()
    finally:
        comm.abort()


def test_local_cluster_accepts_only_its_own_credentials():
    initial_ports = list_listening_ports(psutil.Process())
    anonymous_context = ssl.create_default_context()
    anonymous_context.check_hostname, anonymous_context.verify_mode = False, ssl.CERT_NONE
    # This peer presents another cluster's certificate, and trusts any server.
    foreign_context = Security.temporary().get_connection_args("client")["ssl_context"]
    foreign_context.verify_mode = ssl.CERT_NONE
    with WorkerPool(1) as pool:
        pool.client.wait_for_workers(1, timeout=120)
        assert pool.submit(abs, -1).result() == 1
        worker = psutil.Process(pool._processes[0].pid)
        addresses = [pool.client.scheduler.address, *pool.client.nthreads()]
        ports = list_listening_ports(psutil.Process()) | list_listening_ports(worker)
        assert {f"tls://127.0.0.1:{port}" for port in ports - initial_ports} == set(addresses)
        for address in addresses:
            assert asyncio.run(request_identity(address, pool.client.connection_args))["id"]
            for peer_address, arguments in [
                (address.replace("tls:", "tcp:"), {}),
                (address, {"ssl_context": anonymous_context}),
                (address, {"ssl_context": foreign_context}),
            ]:
                with pytest.raises(OSError):
                    asyncio.run(request_identity(peer_address, arguments))
        assert "PRIVATE KEY" not in str([worker.cmdline(), worker.environ()])
        files = filter(Path.is_file, Path(pool.temporary_directory).rglob("*"))
        assert not any(b"PRIVATE KEY" in path.read_bytes() for path in files)


def test_documented_tls_job_runs_on_loopback(examples, tmp_path):
    manual = (examples.parent / "docs" / "simulation.md").read_text("utf-8")
    script = re.search(r"#!/bin/bash\n(.*?)```", manual, re.DOTALL)[1]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        script = script.replace("$(hostname):8786", f"127.0.0.1:{probe.getsockname()[1]}")
    script = script.replace("srun dask worker", "dask worker --host 127.0.0.1 --no-nanny")
    (tmp_path / "study.toml").write_text(
        'seed = 1\nreplications = 2\nmodels = ["io"]\nconstants = {baseline = 5, treatment = 5}'
    )
    # On SIGTERM, a Dask worker can hang if its scheduler stops at the same moment.
    script = script.replace('"$HOME"', '"$PWD"').replace("kill $(jobs", "kill -9 $(jobs")
    with (tmp_path / "log").open("w") as log:
        command = ["timeout", "240", "bash", "-c", script + "wait"]
        subprocess.run(command, cwd=tmp_path, stdout=log, stderr=log)
    assert (tmp_path / "results/measures.csv").exists(), (tmp_path / "log").read_text()


def test_tls_address_without_credentials_raises_engine_error():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tls://127.0.0.1:{server.getsockname()[1]}"
        with WorkerPool(scheduler=address) as pool, pytest.raises(EngineError, match="comm.tls"):
            pool.count_threads()


def test_external_scheduler_result_is_unchanged_by_worker_loss(build_definition, workers, tmp_path):
    def generate_shifted(rng, **settings):
        return general(rng, level=3, **settings)

    study = build_definition(generator=generate_shifted, replications=150)
    expected = run_simulation(study, tmp_path / "local", workers)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, protocol="tcp://", **loopback) as scheduler:
        command = [sys.executable, "-m", "dask", "worker", scheduler.scheduler_address]
        command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        command += ["--no-nanny", "--nthreads", "2", "--local-directory", str(tmp_path)]
        processes = [
            subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=tmp_path) for _ in "ab"
        ]
        killed_at = []

        def kill_first_worker(task, done, total):
            if task == "Fitting" and done and not killed_at:
                killed_at.append(done)
                processes[0].kill()

        try:
            scheduler.wait_for_workers(2, timeout=120)
            with WorkerPool(scheduler=scheduler.scheduler_address) as pool:
                actual = run_simulation(study, tmp_path / "external", pool, kill_first_worker)
            assert processes[1].poll() is None
        finally:
            for process in processes:
                process.kill()
                process.wait()
    assert 0 < killed_at[0] < 600
    assert_frame_equal(actual.estimates, expected.estimates, check_exact=True)


def test_only_fit_that_crashes_workers_is_marked_failed(build_definition, tmp_path, monkeypatch):
    parent_pid = os.getpid()

    def generate_or_crash(rng, **settings):
        if settings["rho"] and os.getpid() != parent_pid:
            os.kill(os.getpid(), signal.SIGKILL)
        return general(rng, **settings)

    monkeypatch.setitem(cluster.DASK_CONFIG, "distributed.scheduler.allowed-failures", 0)
    study = build_definition(
        generator=generate_or_crash, models=["ns"], factors={"rho": [0.5, 0]}, replications=1
    )
    with WorkerPool(1) as pool:
        fits = run_simulation(study, tmp_path, pool).fits
    assert fits["status"].tolist() == ["failed", "converged"]
    assert "Every worker that tried this fit died" in fits["message"][0]


def test_worker_startup_failure_raises_engine_error(build_definition, tmp_path, monkeypatch):
    failing_python = tmp_path / "python"
    failing_python.write_text("#!/bin/sh\necho no such module >&2\nexit 3\n", encoding="utf-8")
    failing_python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(failing_python))
    monkeypatch.setattr(cluster, "_MAX_CRASHES_PER_WORKER", 1)
    with WorkerPool(1) as pool, pytest.raises(EngineError, match="status 3.*no such module"):
        run_simulation(build_definition(), tmp_path / "out", pool)


def test_lost_scheduler_raises_engine_error(build_definition, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_TIMEOUT_SECONDS", 2)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    tasks = []
    with LocalCluster(n_workers=0, protocol="tcp://", **loopback) as scheduler:

        def close_scheduler(task, done, total):
            tasks.append(task)
            scheduler.close()

        address = scheduler.scheduler_address
        with WorkerPool(scheduler=address) as pool, pytest.raises(EngineError, match="was lost"):
            run_simulation(build_definition(), tmp_path, pool, close_scheduler)
    assert tasks[0] == "Waiting for workers"


def test_connection_error_names_scheduler_address(monkeypatch):
    monkeypatch.setattr(cluster, "_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        with WorkerPool(scheduler=address) as pool, pytest.raises(EngineError, match=address):
            pool.count_threads()


@pytest.mark.parametrize("arguments", [(0,), (10**6,), (2, "tcp://127.0.0.1:1")])
def test_invalid_worker_options_are_rejected(arguments):
    with pytest.raises(InputError, match="workers="):
        WorkerPool(*arguments)
