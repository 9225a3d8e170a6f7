"""A server that runs as a child process, and ends with the proxy however that ends."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import IO, cast

from refraction.errors import OptionError

_SECONDS_TO_DIE = 1.0  # hosts kill the proxy two seconds after they ask it to stop

# It leads the server's process group, and kills the group when its pipe closes: even if the proxy was killed outright.
_WARDEN = "import os,signal;signal.signal(signal.SIGTERM,signal.SIG_IGN);os.read(0,1);os.killpg(0,signal.SIGKILL)"


class Child:
    """It inherits the proxy's environment, working folder and standard error."""

    def __init__(self, command: Sequence[str]) -> None:
        self._warden = None
        if sys.platform == "win32":
            command = [shutil.which(command[0]) or command[0], *command[1:]]  # finds npx.cmd for npx
        else:
            self._warden = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WARDEN],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
        try:
            group = self._warden.pid if self._warden else None
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=group
            )
        except OSError as error:
            self._dismiss_warden()
            hint = " Give the program and each argument as separate words." if " " in command[0] else ""
            raise OptionError(f"cannot start the server {command[0]!r}: {error.strerror}.{hint}") from None
        self._input = cast("IO[bytes]", self._process.stdin)

    def send(self, line: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):  # it has gone, which `wait` reports
            write_all(self._input.fileno(), line)

    def lines(self) -> Iterator[bytes]:
        return iter(cast("IO[bytes]", self._process.stdout))

    def close_input(self) -> None:
        self._input.close()

    def wait(self) -> int:
        """Its exit code, as a shell would give it."""
        code = self._process.wait()
        return code if code >= 0 else 128 - code

    def stop(self) -> None:
        """End it and all that it started."""
        if self._warden is None:
            if self._process.poll() is None:
                subprocess.run(["taskkill", "/T", "/F", "/PID", str(self._process.pid)], capture_output=True)
            return
        with contextlib.suppress(OSError):
            os.killpg(self._warden.pid, signal.SIGTERM)
        self._process.terminate()  # it may have left the group
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_DIE)
        self._process.kill()
        self._dismiss_warden()

    def _dismiss_warden(self) -> None:
        if self._warden:
            with contextlib.suppress(OSError):
                os.killpg(self._warden.pid, signal.SIGKILL)
            self._warden.communicate()


def write_all(descriptor: int, data: bytes) -> None:
    """Unbuffered, so that a thread stuck on a full pipe holds no lock that the interpreter needs to exit."""
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
