"""A PostgreSQL server of our own, on loopback, so that it may be killed."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

_PATIENCE = 60
_OF_LEDGERS = "SELECT {} FROM pg_stat_activity WHERE starts_with(usename, 'ledger_')"


def programs():
    """The folder of the server's programs, or None. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class Postgres:
    def __init__(self, folder):
        self._folder, self._numbers, self._process = folder, itertools.count(), None
        self._options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # the server refuses root
            shutil.chown(folder, "nobody")
            self._options["user"] = "nobody"
        command = [programs() / "initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run(command, check=True, **self._options)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]

    def start(self):
        command = [programs() / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self._port), "-k", ""]
        # Shared memory of the default kind would outlive a kill.
        command += ["-c", "dynamic_shared_memory_type=mmap"]
        deadline, log = time.monotonic() + _PATIENCE, Path(self._folder, "log")
        while True:
            if self._process is None or self._process.poll() is not None:  # it gives up while killed ones linger
                with log.open("a") as errors:
                    self._process = subprocess.Popen(command, stderr=errors, **self._options)
            with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
                return
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)

    def kill(self):
        """With no chance to write anything."""
        self._process.send_signal(signal.SIGSTOP)
        for child in psutil.Process(self._process.pid).children():
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self._process.kill()
        self._process.wait()

    def stop(self):
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def new_url(self):
        """Of an empty schema, which is much quicker to make than a database."""
        name = f"ledger_{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE ROLE {name} LOGIN; CREATE SCHEMA AUTHORIZATION {name}")
        return self._url("postgres", name)

    def connections(self):
        """The process ids of the connections that ledgers have open."""
        with psycopg.connect(self._url("postgres")) as connection:
            return [pid for (pid,) in connection.execute(_OF_LEDGERS.format("pid"))]

    def end_connections(self):
        with psycopg.connect(self._url("postgres")) as connection:
            connection.execute(_OF_LEDGERS.format("pg_terminate_backend(pid)"))

    def _url(self, database, user="test"):
        return f"postgresql://{user}@127.0.0.1:{self._port}/{database}"


@contextmanager
def running():
    with tempfile.TemporaryDirectory(prefix="refraction-postgres-") as folder:
        server = Postgres(folder)
        try:
            server.start()
            yield server
        finally:
            server.stop()
