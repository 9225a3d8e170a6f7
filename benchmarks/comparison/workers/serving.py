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
    repair = start(**json.loads(sys.stdin.readline()))
    print(json.dumps({"ready": True}), flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        with contextlib.redirect_stdout(io.StringIO()):
            began = _cpu_clock()
            reply = repair(**request)
            seconds = _cpu_clock() - began
        print(json.dumps(reply | {"seconds": seconds}), flush=True)


def _cpu_clock() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
