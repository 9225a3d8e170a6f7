"""The usual home-made repair: json-repair, then the nearest known name for each unknown one."""

import contextlib
import difflib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import json_repair
from serving import serve

REFERENCE = re.compile(r"\$([A-Za-z_]\w*)(?:\.([^$]+))?\$")
INDEX = re.compile(r"\[\d+]")
TYPES = {"string": str, "integer": int, "number": (int, float), "boolean": bool, "array": list, "object": dict}


def nearest(name: str, known: Iterable[str], cutoff: float) -> str:
    """The name itself, if it is known or nothing is near. Case is ignored."""
    names = list(known)
    if name in names:
        return name
    by_lower = {other.lower(): other for other in names}
    return next((by_lower[match] for match in difflib.get_close_matches(name.lower(), by_lower, 1, cutoff)), name)


def declared_keys(properties: dict[str, Any]) -> Iterator[str]:
    for key, schema in properties.items():
        yield key
        if isinstance(schema, dict):
            inner = schema["items"] if isinstance(schema.get("items"), dict) else schema
            yield from (f"{key}.{rest}" for rest in declared_keys(inner.get("properties") or {}))


def held_keys(value: Any) -> Iterator[str]:
    if isinstance(value, list) and value:
        yield from held_keys(value[0])
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from (key, *(f"{key}.{rest}" for rest in held_keys(inner)))


def with_known_references(value: Any, keys_by_label: dict[str, list[str]], cutoff: float) -> Any:
    def mend(found: re.Match[str]) -> str:
        label, key = nearest(found[1], keys_by_label, cutoff), found[2]
        keys = keys_by_label.get(label, [])
        if key and INDEX.sub("", key) not in keys:
            key = nearest(key, keys, cutoff)
        return f"${label}.{key}$" if key else f"${label}$"

    if isinstance(value, list):
        return [with_known_references(item, keys_by_label, cutoff) for item in value]
    if isinstance(value, dict):
        return {key: with_known_references(item, keys_by_label, cutoff) for key, item in value.items()}
    return REFERENCE.sub(mend, value) if isinstance(value, str) else value


def fitted(value: Any, spec: dict[str, Any], cutoff: float) -> Any:
    """A literal of the wrong type goes through json-repair's schema-guided mode, and an enum takes its nearest."""
    if "$" in str(value):
        return value
    if spec.get("type") in TYPES and not isinstance(value, TYPES[spec["type"]]):
        with contextlib.suppress(ValueError):
            value = json_repair.loads(json.dumps(value), schema={"type": spec["type"]})
        if isinstance(value, float) and value.is_integer():  # it makes 3.0 of "3", which the scoring tells from 3
            value = int(value)
    choices = [str(choice) for choice in spec.get("enum") or spec.get("allowed_values") or ()]
    if choices and value not in choices and str(value) in choices:
        return str(value)
    return nearest(value, choices, cutoff) if choices and isinstance(value, str) else value


def is_call(call: Any) -> bool:
    return isinstance(call, dict) and isinstance(call.get("name"), str) and isinstance(call.get("arguments"), dict)


def start(specs: list[dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    parameters = {spec["name"]: spec.get("path_parameters", {}) | spec.get("query_parameters", {}) for spec in specs}
    outputs = {spec["name"]: list(declared_keys(spec.get("output_parameters", {}))) for spec in specs}

    def repair(text: str, memory: dict[str, Any], cutoff: float) -> dict[str, Any]:
        keys_by_label = {label: list(held_keys(value)) for label, value in memory.items()}
        read = json_repair.loads(text)
        calls = read if isinstance(read, list) else [read]
        if not all(map(is_call, calls)):
            return {"error": "not a list of calls"}
        for call in calls:
            call["name"] = nearest(call["name"], parameters, cutoff)
            declared, written, call["arguments"] = parameters.get(call["name"], {}), call["arguments"], {}
            for name, value in written.items():
                free = [other for other in declared if other not in written and other not in call["arguments"]]
                parameter = name if name in declared else nearest(name, free, cutoff)
                value = fitted(value, declared.get(parameter, {}), cutoff)
                call["arguments"][parameter] = with_known_references(value, keys_by_label, cutoff)
            if isinstance(call.get("label"), str):
                keys_by_label[call["label"]] = outputs.get(call["name"], [])
        return {"calls": calls}

    return repair


if __name__ == "__main__":
    serve(start)
