"""The routes whose answers cannot carry a call. Any other that the gateway does not judge may carry one."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from refraction.errors import OptionError

_ID = "[^/]+"
_VERTEX = f"(?:projects/{_ID}/locations/{_ID}/)?"
_CACHES = f"{_VERTEX}cachedcontents"
"""Gemini gives back only their names and sizes."""
_ROUTES = {
    "GET": (
        *("models", f"models(?:/{_ID}){{1,3}}", "model/info"),
        *("", "health", "version", "tags", "ps", "props", "hello"),
        "files(?:/[^/:]+)?",  # with `:download`, it may be the replies of a batch of Gemini's
        *(f"conversations/{_ID}", f"vector_stores(?:/{_ID})?"),
        f"vector_stores/{_ID}/(?:files|file_batches)(?:/{_ID}(?:/files)?)?",
        f"(?:audio|videos|skills|containers)(?:/{_ID})*",
        *(f"{_CACHES}(?:/{_ID})?", f"{_VERTEX}publishers/{_ID}/models(?:/{_ID})?"),
    ),
    "POST": (
        *("embeddings?", "embed", "rerank", "moderations", "show", "tokenize", "detokenize"),
        *("messages/count_tokens", "responses/(?:input_tokens|compact)"),
        f"{_VERTEX}(?:publishers/{_ID}/)?models/{_ID}:(?:counttokens|computetokens|embedcontent|batchembedcontents)",
        *(f"{_VERTEX}(?:publishers/google/)?models/[^/]*(?:embedding|imagen)[^/]*:predict", _CACHES),
        *("pull", "push", "create", "copy", f"blobs/{_ID}"),  # Ollama's models
        *("files", "conversations", f"(?:audio|images|videos|skills|containers|uploads|vector_stores)(?:/{_ID})*"),
        *("alpha/search", "memories/trace_summarize", "event_logging/batch"),  # of Codex and Claude Code
    ),
    "PATCH": (f"{_CACHES}/{_ID}",),
    "DELETE": (
        *("delete", f"{_CACHES}/{_ID}"),
        f"(?:responses|chat/completions|conversations|files|models)/{_ID}",
        f"(?:audio|videos|skills|containers|vector_stores)(?:/{_ID})+",
    ),
}
_BASE = r"(?:(?:/[\w.-]+)*/v[0-9]\w*)?(?:/api|/openai(?:/deployments/[\w.-]+)?)?"
"""What may come before a route. It is anchored, so that an id at the end of another route is not taken for one."""
_PATTERNS = {method: re.compile(f"{_BASE}/(?:{'|'.join(routes)})") for method, routes in _ROUTES.items()}
_LONGEST = 500
_WORD = re.compile(r"[a-z_]{1,24}|[a-z]+(?:[A-Z][a-z]+){1,3}|v[0-9]\w{0,8}")


def normalised(path: str) -> str:
    """The path in lower case, without empty segments. An upstream may be as lenient."""
    return "/" + "/".join(filter(None, path.lower().split("/")))


def carries_no_call(method: str, path: str) -> bool:
    if method in ("HEAD", "OPTIONS"):
        return True
    pattern = _PATTERNS.get(method)
    return bool(pattern and len(path) <= _LONGEST and pattern.fullmatch(normalised(path)))


def is_listed(method: str, path: str, routes: Iterable[str]) -> bool:
    """Whether it is one of the operator's routes, such as `GET:/v1/files/*/content`."""
    return any(fnmatchcase(f"{method}:{normalised(path)}".lower(), route.lower()) for route in routes)


def checked_route(route: str) -> str:
    if not re.fullmatch(r"[A-Za-z]+:/\S*", route):
        raise OptionError(f"--allow-route takes a method and a path, such as POST:/v1/completions, not {route!r}")
    return route


def shown(method: str, path: str) -> str:
    """The route for a log, with `*` in place of each id."""
    words = re.sub(r"[^/:]+", lambda part: part[0] if _WORD.fullmatch(part[0]) else "*", path[:_LONGEST])
    return f"{method[:10]} {words}"
