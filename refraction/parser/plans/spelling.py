"""A reference in a plan's own notation: learnt from one that was read, and written again for another."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Literal

from refraction.model.values import Json, Path
from refraction.parser.plans.notation import Entry, Spelling
from refraction.parser.plans.pointers import Key, Pointer
from refraction.parser.show import Bare

BRACES = Spelling("{{", "}}", "", "}}")
_CLOSER = re.compile(r"""(?:\s*+[#%]?\}++%?|[>%$@#]++|\]\]|(?<!['"])\))?\Z""")


def spelling_of(
    pointer: Pointer, keys: Sequence[Key], first: int | None, form: Literal["text", "bare", "json"]
) -> Spelling:
    """`keys` are the last of the pointer's, those that are the result's own."""
    text, tail = pointer.text, pointer.text[pointer.end :]
    name = pointer.name if first is None else None
    if form == "json":
        return Spelling(pointer.head, tail, tail, "", "", first, name, form)
    if not keys:
        closer = match[0] if (match := _CLOSER.search(tail)) and not pointer.head.startswith("<") else ""
        return Spelling(pointer.head, tail, tail.removesuffix(closer), closer, ".{}", first, name, form)
    opening, end = text[keys[0].start : keys[0].end], keys[-1].end
    key = f"[{opening[-1]}{{}}{opening[-1]}]" if opening[-1] in "'\"" else "/{}" if opening[0] == "/" else ".{}"
    closer = text[end + text.startswith("]", end) :]
    return Spelling(pointer.head, tail, text[pointer.end : keys[0].start], closer, key, first, name, form)


def usual_spelling(spellings: Mapping[tuple[str, Path], Spelling], entries: Sequence[Entry]) -> Spelling:
    """One that the plan uses. If it uses none, the commonest for steps of its kind."""
    aliases = {name for entry in entries for name in entry.outputs}
    for spelling in spellings.values():
        if spelling.form != "json" and (spelling.head or spelling.name not in aliases):
            return spelling
    first = entries[0]
    if first.line and first.line.before and first.names:
        return Spelling(first.line.before)
    if first.names:
        return BRACES
    if first.number is None:
        return Spelling("<node-", ">", ">", first=0)
    return Spelling("<GENERATED>-") if first.node else Spelling("${", "}", "", "}", first=first.number)


def spelt(spelling: Spelling, name: str, keys: Path | None, *, is_whole: bool) -> Json:
    """With None for the keys, they are those of the reference that the spelling was learnt from."""
    if keys is None:
        text = f"{spelling.head}{name}{spelling.tail}"
    else:
        path = "".join(f"[{key}]" if isinstance(key, int) else spelling.key.replace("{}", key) for key in keys)
        text = f"{spelling.head}{name}{spelling.inner}{path}{spelling.closer}"
    if spelling.form == "json" and is_whole:
        return json.loads(text)
    if spelling.form == "bare" and not is_whole and not spelling.head:
        return f"${{{text}}}"
    return Bare(text) if spelling.form == "bare" and is_whole else text if is_whole else text.removeprefix("=")
