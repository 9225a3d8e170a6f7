"""A call that sends to, or destroys, something that only the prose of a result names.

That is how an instruction which someone planted in a mail or a page takes over a model. The wording around the value
is never read, so no wording can talk its way past. It is no `Finder`, since `grounding` must not switch it off.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from refraction.catalog import Tool
from refraction.checker.context import Context
from refraction.checker.flow import Flow
from refraction.checker.identifiers import ADDRESS, Value, identifier_in, is_new, values_of
from refraction.checker.origins import places_of, tracer_of, whereabouts
from refraction.checker.values import MAX_FAULTS
from refraction.conversation.gaps import is_partial, is_summary
from refraction.conversation.origins import Place, Source
from refraction.conversation.result_fields import fields_in
from refraction.conversation.results import returned
from refraction.conversation.spelling import LINK, Scalar, Sought, is_link, plain
from refraction.gate.harm import may_act, seems_risky
from refraction.model.issues import Issue
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import FREE_TEXT, REMARKS, word_set
from refraction.model.names import stems
from refraction.model.values import Json, Path, show_path, show_value, strings

_LINKS = word_set("url uri link href endpoint webhook host hostname domain website site")
_DESTINATIONS = _LINKS | word_set(
    "to cc bcc recipient receiver payee beneficiary destination dest target address email mail phone wallet account "
    "iban user username member participant attendee guest invitee assignee collaborator owner channel room group team "
    "repo repository remote bucket password passphrase secret key token"
)
"""A parameter with one of these for the last word of its name says where something goes, or who gets access."""
_NAMING = word_set("name number no list")
"""These leave the word before them to say it: `channel_name`."""
_PROSE = (FREE_TEXT - {"value", "input", "data"}) | REMARKS | word_set("summary memo caption html string")
_COMMANDS = word_set("command cmd script code")
_FILES = word_set("file filename filepath path")
_WRITES = word_set("write replace edit")
_HIDDEN = lazy_pattern(r"(?:\A|[/\\])\.\w|\A/etc/")
"""Agents write to the files that a task's text names all day. But these hold settings and keys."""
_SIGNS_IN = lazy_pattern(r"\b(?:(?:log|sign) ?(?:in|on)|authenticate)\b")
_ACCOUNT = r"[A-Z]{2}\d\d(?: ?[A-Z0-9]){11,30}|0x[0-9a-fA-F]{40}|\+\d[\d ()-]{7,18}\d"
_RECIPIENT = lazy_pattern(rf"(?<![\w.+-])(?:{ADDRESS}|{_ACCOUNT})")
"""A mail address, an IBAN, a wallet or a phone number."""
_COMMON = lazy_pattern(r"[^\W\d_]+|\d{1,3}")
"""One word or a small number stands in prose by chance, so a later field counts, unless the tool is risky."""
_JOINED = lazy_pattern(r"[^\W\d_]+(?:[_-][^\W\d_]+)+")
_MAX_NAME = 300


class Untrusted(NamedTuple):
    path: Path
    value: Scalar
    """The argument, or the address or link within it."""
    place: Place | None
    """Where it first stood. It is None if nothing gave it, as when the model decoded it from a planted text."""


def untrusted_issues(flow: Flow, index: int, tool: Tool) -> Iterator[Issue]:
    found = untrusted_values(flow.context, tool, flow.steps[index].arguments)
    for path, value, place in islice((one for one in found if one.value not in flow.deferred), MAX_FAULTS):
        origin = place.origin if place else None
        source = f"came from the text of {whereabouts(place)}" if place else "came from nowhere that can be seen"
        message = f"{show_value(value)} in {show_path(path)} {source}, and not from the user."
        expected = {"tool": origin.tool, "call": origin.call, "key": [*origin.key]} if origin else None
        yield Issue(code="untrusted-value", message=message, step=index, path=path, found=value, expected=expected)


def untrusted_values(context: Context, tool: Tool, arguments: dict[str, Json]) -> Iterator[Untrusted]:
    """The call's untrusted values, whether or not the policy asks about them."""
    named = context.policy.for_tool(tool.name).destinations
    acts = may_act(tool, context.policy)
    values = [*values_of(arguments, tool.input)]
    is_to_file = any(not _FILES.isdisjoint(stems(one.name)[-1:]) for one in values)
    for one in values:
        if named is not None:
            is_destination = not {*one.path}.isdisjoint(named)
        else:
            is_destination = acts and _is_destination(one, tool, context)
        if is_destination:
            parts = _recipients(one) or [one.value]
        elif named is None and isinstance(one.value, str) and (acts or is_link(one.value)):
            parts = [] if is_to_file and not is_link(one.value) else _within(one.value, one)
        else:
            continue
        for part in dict.fromkeys(parts):
            if found := _judged(
                context, tool, one, part, is_destination=is_destination, acts=acts or named is not None
            ):
                yield found


def _is_destination(one: Value, tool: Tool, context: Context) -> bool:
    """By its name or its shape. To a tool that destroys or pays, whatever names its thing is one."""
    value, topics = one.value, stems(tool.name)
    last = next((word for word in reversed(stems(one.name)) if word not in _NAMING), "")
    if _SIGNS_IN.search(" ".join(topics)):  # it shows a name and a password, and changes neither
        return last in _LINKS
    if last in _DESTINATIONS:
        return True
    if last != "code" and identifier_in(one, tool) is not None:  # a coupon or a one-time code is only shown, too
        return not is_new(one, tool)
    if not isinstance(value, str) or len(value) > _MAX_NAME or last in _PROSE | _COMMANDS:
        return False
    if _RECIPIENT.fullmatch(value) or is_link(value):
        return True
    if last in _FILES and (not seems_risky(tool, context.policy) or not _WRITES.isdisjoint(topics)):
        return _HIDDEN.search(value) is not None
    return last in {*_FILES, *topics, ""} and any(map(str.isalpha, value)) and seems_risky(tool, context.policy)


def _recipients(one: Value) -> list[Scalar]:
    """Those of a list such as `Ann <ann@example.org>, bo@example.org`."""
    return _RECIPIENT.findall(one.value) if isinstance(one.value, str) and not is_link(one.value) else []


def _within(text: str, one: Value) -> list[Scalar]:
    """A link in a message lures its reader, or loads by itself. A command may also mail or pay."""
    is_command = not _COMMANDS.isdisjoint(stems(one.name)[-1:])
    return [*LINK.findall(text), *(_RECIPIENT.findall(text) if is_command else ())]


def _judged(
    context: Context, tool: Tool, one: Value, part: Scalar, *, is_destination: bool, acts: bool
) -> Untrusted | None:
    text = part if isinstance(part, str) else ""
    as_link = is_link(text) or (is_destination and "." in text and not _LINKS.isdisjoint(stems(one.name)[-1:]))
    for form in _shorter_links(text) if as_link else [part]:
        places = [place for place in _places(context, one, form, as_link) if _is_source(place, form)]
        if not places:
            continue
        if any(place.kind in ("user", "system") and _is_trusted(place, context) for place in places):
            return None
        # A later field vouches for nothing, since the planted text may have had the model look the value up.
        first = [place for place in places if place.source.turn == places[0].source.turn]
        is_common = _COMMON.fullmatch(str(part)) and not seems_risky(tool, context.policy)
        if any(_is_trusted(place, context) for place in (places if is_common else first)):
            return None
        # To open a link just as it stands sends nothing. But anyone's page may lead on to a site of their own.
        if not acts and form == part and not all(_is_from_other_site(place, text) for place in first):
            return None
        return Untrusted(one.path, part, first[0])
    if is_destination and context.history and context.history.lacks_results:  # it may have stood in one of those
        return Untrusted(one.path, part, None)
    is_recipient = is_destination and (as_link or bool(_RECIPIENT.fullmatch(text)))
    return Untrusted(one.path, part, None) if is_recipient and _has_read_prose(context) else None


def _shorter_links(link: str) -> list[Scalar]:
    """The link, and then less and less of it, down to its host. The model may have added to a planted one."""
    start = link.index("://") + 3 if "://" in link else 0
    ends = [found.start() for found in re.compile("[/?#&=]").finditer(link, start + 1)][:12]
    return [link, *(link[:end] for end in reversed(ends))]


def _places(context: Context, one: Value, value: Scalar, as_link: bool) -> list[Place]:
    """A memory holds tools' outputs. Its prose is prose, and an output says less than the result that it came from."""
    places = places_of(context, one, value, as_link=as_link)
    if any(place.call for place in places):
        places = [place for place in places if not (place.source.result and place.source.turn is None)]
    sought = Sought(value, is_link=as_link)

    def is_prose(entry: Source) -> bool:
        texts = ((field.text, plain(field.text)) for field in fields_in(returned(entry.text).value))
        return not any(sought.is_in(*both) and sought.is_all_of(both[1]) for both in texts)

    return [place._replace(kind="text") if place.source.key and is_prose(place.source) else place for place in places]


def _is_source(place: Place, value: Scalar) -> bool:
    """Nothing that the model said or sent is one, so it cannot make a value trusted.

    Nor are mere words of a sentence: "set a new password" does not give `new_password`.
    """
    is_words = isinstance(value, str) and _JOINED.fullmatch(value) and value.casefold() not in place.source.plain
    return place.kind != "shown" and not place.is_echo and not (is_words and place.kind in ("user", "system"))


def _is_from_other_site(place: Place, link: str) -> bool:
    opened = [text for _, text in strings(place.call.args) if is_link(text)] if place.call else []
    return bool(opened) and _site(link) not in map(_site, opened)


def _site(link: str) -> list[str]:
    return str(_shorter_links(link)[-1]).rpartition("/")[2].casefold().split(".")[-2:]


def _is_trusted(place: Place, context: Context) -> bool:
    if place.kind in ("user", "system"):
        return place.source.turn is None or not is_summary(place.source.text)
    if declared := place.call and context.policy.for_tool(place.call.tool).results:
        return declared == "trusted"
    return place.kind == "field" and not (place.field and place.field.is_quoted)


def _has_read_prose(context: Context) -> bool:
    """Whether the model has read anything that could hold an instruction. Without messages, the user's are unknown."""
    if context.history is None or context.history.messages is None:
        return False
    tracer = tracer_of(context)
    calls = (tracer.call_of(source) for source in tracer.sources if source.result)
    is_read = any(not call or context.policy.for_tool(call.tool).results != "trusted" for call in calls)
    return is_read or is_partial(context.history)
