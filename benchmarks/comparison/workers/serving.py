"""A peer's side of `Peer`: one JSON line to set up, then one for each request."""

import contextlib
import io
import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any


def serve(start: Callable[..., Callable[..., dict[str, Any]]]) -> None:
    """A request that has its own `specs` is set up anew with them, which is not timed."""
    setup = json.loads(sys.stdin.readline())
    usual = start(**setup)
    print(json.dumps({"ready": True}), flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        repair = start(**setup | {"specs": request.pop("specs")}) if "specs" in request else usual
        with contextlib.redirect_stdout(io.StringIO()):
            began = cpu_clock()
            reply = repair(**request)
            seconds = cpu_clock() - began
        print(json.dumps(reply | {"seconds": seconds}), flush=True)


def cpu_clock() -> float:
    """It counts a planner's processes too, and is little moved by other work on the machine."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
