"""The win rate's runs: the user's copy of NESTFUL's functions, and the process that calls them."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from refraction.errors import FileError
from refraction.files.reading import as_file_errors, read_data, read_text
from refraction.model.values import Json

SECONDS = 10.0
"""For all the calls of one prediction, as in NESTFUL's scorer."""

_BASIC, _MAP = "basic_functions.py", "func_file_map.json"
_DEFINITION = re.compile(r"^def (\w+)\(", re.MULTILINE)
_PLAYER = Path(__file__).with_name("player.py")


@dataclass(frozen=True)
class Functions:
    folder: Path
    files: Mapping[str, str]
    """By a function's name, its file in the folder."""
    seconds: float

    @classmethod
    def load(cls, folder: str) -> "Functions":
        """Reads the names, and runs nothing. Raises `FileError`."""
        with as_file_errors(folder, "read"):
            root = Path(folder).expanduser().resolve()
            if lacking := [name for name in (_BASIC, _MAP) if not (root / name).is_file()]:
                raise FileError(f"{folder}: has no {lacking[0]}. Name NESTFUL's folder data_v2/executable_functions.")
        mapped = read_data(root / _MAP, warn=lambda _: None)
        if not isinstance(mapped, dict) or not all(isinstance(file, str) for file in mapped.values()):
            raise FileError(f"{root / _MAP}: expected an object of function names and their files")
        return cls(root, mapped | dict.fromkeys(_DEFINITION.findall(read_text(root / _BASIC)), _BASIC), SECONDS)

    def identity(self) -> Json:
        with as_file_errors(self.folder, "read"):
            return [str(self.folder), self.seconds, max(file.stat().st_mtime_ns for file in self.folder.iterdir())]


class Play(NamedTuple):
    won: bool
    answer: str
    """What the last call returned, or why there is no such value, for a reader."""
    missing: str | None = None
    """A module or a file that a function needs, and that is not there."""


class Player:
    """One process plays task after task, and another takes over if it runs out of time or dies."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._process: subprocess.Popen[str] | None = None
        self._held = ExitStack()

    def play(self, calls: list[Json], tools: list[Json], gold: Json) -> Play:
        if not calls:
            return Play(False, "no calls")
        names = {str(call.get("name")) for call in calls if isinstance(call, dict)}
        known = self._functions.files
        files = {name: self._functions.folder / known[name] for name in sorted(names) if name in known}
        outputs = {str(tool.get("name")): list(tool.get("output_parameters") or ()) for tool in reversed(tools)}
        task = {"calls": calls, "outputs": outputs, "files": files, "gold": gold, "seconds": self._functions.seconds}
        reply = self._exchange(json.dumps(task, default=str))
        if "failure" not in reply:
            return Play(reply["won"], f"returned {reply['answer']}")
        missing = reply.get("missing") or next((file.name for file in files.values() if not file.is_file()), None)
        return Play(gold == 0, f"failed: {reply['failure']}", missing)  # the scorer's failure is False, which is 0

    def start(self) -> subprocess.Popen[str]:
        """Raises `FileError`, since a process that cannot start must not pass for so many losses."""
        if self._process is None:
            if not (self._functions.folder / _BASIC).is_file():
                raise FileError(f"{self._functions.folder}: is not on this worker's disk")
            with as_file_errors(_PLAYER, "read"):
                # The functions write files, and what they do with a set should be the same in each run.
                scratch = self._held.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                command, settings = [sys.executable, "-P", "-B", str(_PLAYER)], os.environ | {"PYTHONHASHSEED": "0"}
                pipe = subprocess.PIPE
                process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=scratch, env=settings)
            self._process = self._held.enter_context(process)
            if not process.stdout or "ready\n" not in iter(process.stdout.readline, ""):
                raise FileError("the process that runs the functions did not start")
        return self._process

    def close(self) -> None:
        if self._process:
            self._process.kill()
        self._process = None
        with suppress(BrokenPipeError):
            self._held.close()

    def _exchange(self, task: str) -> dict[str, Json]:
        process = self.start()
        assert process.stdout is not None
        with suppress(BrokenPipeError, ValueError):
            print(task, file=process.stdin, flush=True)
            return dict(json.loads(process.stdout.readline()))
        self.close()
        return {"failure": f"it ran for over {self._functions.seconds:g} s, or ended its process"}
