"""The parts of a message that no provider's form explains, searched for the calls that would otherwise be lost."""

from collections.abc import Iterator
from itertools import islice

from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import excerpt, unreadable
from refraction.parser.structured.messages import CONTAINER_KEYS, Finder, Site
from refraction.parser.structured.objects import NAME_KEYS
from refraction.parser.structured.unknown_forms import Search
from refraction.parser.values.plain import Copier
from refraction.providers import declared
from refraction.providers.fields import Fields, fields_of, text_at

_REASONING = declared("reasoning")
_EXPLAINED = frozenset((*CONTAINER_KEYS, *_REASONING, *declared("request_keys"), *declared("lone_calls"), "role"))
_LOST = "the reply holds a call to {} outside its tool calls, so none was run: send them all as tool calls"
_MAX_DEPTH = 4


def reasoning_of(finder: Finder) -> Iterator[Site]:
    """The texts of a reply's reasoning, each at the place where a call of its message would go."""
    for site in finder.messages:
        own = {key: value for key, value in site.node.items() if key in _REASONING}
        path = (*site.message, "parts" if "parts" in site.node else "content")
        yield from (site._replace(path=path, node=text) for text in _texts(own, 0) if "role" in site.node)
    for site in filter(_is_reasoning, finder.blocks):
        yield from (site._replace(node=text) for text in _texts(site.node, 0) if site.host)


def _is_reasoning(site: Site) -> bool:
    fields = fields_of(site.node)
    return text_at(fields, "type") in _REASONING or any(fields.get(key) for key in ("thought", *_REASONING))


def _texts(node: object, depth: int) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif depth < _MAX_DEPTH:
        fields = fields_of(node)
        parts = node if isinstance(node, list) else map(fields.get, ("text", "content", *_REASONING))
        yield from (text for part in parts if part for text in _texts(part, depth + 1))


def hold_for_lost_calls(finder: Finder, drafts: list[Draft], texts: list[str], reading: Reading) -> None:
    """Reject the reply if it holds a call besides those that were read. `texts` are its own words."""
    unknown = [site.node for site in finder.blocks if not (site.host and _is_reasoning(site))]
    if not drafts:  # beside calls, a message's other keys hold copies of them
        unknown += (part for site in finder.messages for part in _unexplained(site.node))
    has_native = any(draft.place.form for draft in drafts)
    if not unknown and not (has_native and texts):
        return
    from refraction.parser.text.reply import read_content, tagged_calls  # late, since its patterns are slow to compile

    search = Search(reading)
    lost = [*islice((draft for node in unknown for draft in search.calls(node)), reading.limits.steps)]
    if has_native:
        lost += (draft for text in texts for draft in tagged_calls(text, reading))
    elif not drafts and not finder.passes_calls and not any(map(str.strip, texts)):
        lost += (draft for text in search.texts if not text.isidentifier() for draft in read_content(text, reading))
    if name := _first_unread(lost, drafts, reading):
        reading.faults.append(unreadable(_LOST.format(excerpt(name, 80))))


def _unexplained(message: Fields) -> list[object]:
    """The message may itself be the call, or hold it under any key."""
    rest = {key: value for key, value in message.items() if key not in _EXPLAINED and value is not None}
    return [rest] if any(key in rest for key in NAME_KEYS) else [{key: value} for key, value in rest.items()]


def _first_unread(lost: list[Draft], read: list[Draft], reading: Reading) -> str | None:
    """A broken copy of a call that was read is only its remnant."""
    copier, near = Copier(reading.limits), reading.lookup.near
    known = {(near(key[0]) or key[0], key[1]) for draft in read if lost and (key := draft.identity(copier))}
    called = {near(draft.name) for draft in read if lost}
    broken = {near(draft.name) for draft in read if draft.fault}
    for draft in lost:
        key, tool = draft.identity(copier), near(draft.name)
        is_copy = (tool or key[0], key[1]) in known or tool in broken if key else tool in called or (read and not tool)
        if not is_copy:
            return draft.name or "a tool"
    return None
