"""The servers of a benchmark, each a process on a free loopback port."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Server(NamedTuple):
    port: int
    pid: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


@contextmanager
def started(*command: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = subprocess.DEVNULL
    with subprocess.Popen([*command, "--port", str(port)], stdout=quiet, stderr=quiet) as process:
        try:
            while not _listens(port):
                if process.poll() is not None:
                    sys.exit(f"{' '.join(command)} ended with {process.returncode}")
                time.sleep(0.1)
            yield Server(port, process.pid)
        finally:
            process.terminate()


def gateway(upstream: str, *options: str) -> list[str]:
    return [sys.executable, "-m", "refraction", "serve", "--upstream", upstream, *options]


def forge(python: str, upstream: str, *options: str) -> list[str]:
    return [python, "-m", "forge.proxy", "--backend-url", upstream, "--host", "127.0.0.1", "--no-serialize", *options]


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
