"""Real servers on loopback, each stopped by the test that started it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.05)


class MlflowServer:
    """`mlflow server`, serving artifacts over HTTP. It can be restarted."""

    def __init__(self, directory, database_uri=None):
        self.directory, self.port = Path(directory), find_free_port()
        self.database_uri = database_uri or f"sqlite:///{self.directory / 'server.db'}"
        self.url = f"http://127.0.0.1:{self.port}"

    def start_process(self):
        command = [sys.executable, "-m", "mlflow", "server", "--port", str(self.port), "--workers", "1"]
        command += ["--backend-store-uri", self.database_uri, "--artifacts-destination", self.directory / "served"]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        environment.pop("PYTEST_CURRENT_TEST", None)
        with (self.directory / "server.log").open("a") as log:
            self._process = subprocess.Popen(
                command, cwd=self.directory, env=environment, stdout=log, stderr=log, start_new_session=True
            )
        wait_until(self._is_healthy)

    def stop_process(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _is_healthy(self):
        assert self._process.poll() is None, (self.directory / "server.log").read_text()
        try:
            return urllib.request.urlopen(f"{self.url}/health", timeout=5).status == 200
        except OSError:
            return False

    def __enter__(self):
        self.start_process()
        return self

    def __exit__(self, *_):
        self.stop_process()


@contextmanager
def run_postgres():
    """Start a new PostgreSQL cluster and yield its URI."""
    bin_directory = Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).parent
    user, port = "postgres" if os.geteuid() == 0 else None, find_free_port()  # PostgreSQL cannot run as root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [bin_directory / program, "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "-U", "mlflow", "-A", "trust", "-E", "UTF8", "--no-sync")
        run_program("pg_ctl", "start", "-w", "-o", f"-p {port} -h 127.0.0.1 -k {directory}")
        try:
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"
        finally:
            run_program("pg_ctl", "stop", "-m", "immediate")
