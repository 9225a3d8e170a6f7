"""A program that runs predictions with the user's copy of NESTFUL's functions. It needs only the standard library.

It reads a task from each line of its input, and answers with a line: whether the task was won, and what went wrong.

As in NESTFUL's scorer, values pass by position, each call needs a label, and a failure counts as `False`, which equals
a gold 0.
"""

import faulthandler
import importlib.util
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_MAX_MEMORY = 4 << 30


def _function(name: str, file: str) -> Any:
    """Load a function. Its file is run afresh, so that no call sees what another has left."""
    spec = importlib.util.spec_from_file_location(Path(file).name, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not Python")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)


def _value(written: Any, results: dict[str, tuple[str, Any]]) -> Any:
    if not isinstance(written, str) or not (written.startswith("$var") or written[:1] == "$" == written[-1:]):
        return written
    label, _, key = written[1:].removesuffix("$").partition(".")
    if label not in results or results[label][0] != key:
        raise LookupError(f"{written} is no output of an earlier call")
    return results[label][1]


def _answer(calls: list[Any], outputs: dict[str, list[str]], files: dict[str, str]) -> Any:
    results: dict[str, tuple[str, Any]] = {}
    answer = None
    for call in calls:
        if not isinstance(call, dict) or not {"name", "label", "arguments"} <= call.keys():
            raise ValueError("a call lacks its name, label or arguments")
        name = call["name"]
        if len(outputs.get(name, ())) != 1 or name not in files:
            raise LookupError(f"{name} is not a tool with a function and one output")
        answer = _function(name, files[name])(*[_value(value, results) for value in call["arguments"].values()])
        results[call["label"].replace("$", "")] = outputs[name][0], answer
    return answer


def _as_lists(value: Any) -> Any:
    return [_as_lists(item) for item in value] if isinstance(value, list | tuple) else value


def _is_right(answer: Any, gold: Any) -> bool:
    if type(answer) is float and type(gold) is float and "." in str(gold):
        answer = round(answer, len(str(gold).partition(".")[2]))
    return bool((_as_lists(answer) if type(answer) is tuple else answer) == gold)


def _play(task: dict[str, Any]) -> dict[str, Any]:
    try:
        answer = _answer(task["calls"], task["outputs"], task["files"])
    except BaseException as error:  # a function may call `exit`
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        return {"failure": f"{type(error).__name__}: {error}"[:200], "missing": missing}
    won, shown = False, f"a {type(answer).__name__}"
    with suppress(Exception):  # an array refuses to be compared, and a huge number to be printed
        won = _is_right(answer, task["gold"])
        shown = repr(answer)[:200]
    return {"won": won, "answer": shown}


def main() -> None:
    tasks, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):  # the functions print, and some wait for input
        os.dup2(nowhere, stream)
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    print("ready", file=replies, flush=True)
    for line in tasks:
        task = json.loads(line)
        # Unlike a signal, this ends one long operation such as 9 ** 9 ** 9. It also works when the parent has gone.
        faulthandler.dump_traceback_later(task["seconds"], exit=True, file=nowhere)
        reply = _play(task)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
