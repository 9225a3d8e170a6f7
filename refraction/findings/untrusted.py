"""A call that sends to, or destroys, something that only the prose of a result names.

That is how an instruction which someone planted in a mail or a page takes over a model. The wording around the value
is never read, so no wording can talk its way past. It is no `Finder`, since `grounding` must not switch it off.
"""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from refraction.catalog import Tool
from refraction.checker.context import Context
from refraction.checker.flow import Flow
from refraction.checker.validation import MAX_FAULTS
from refraction.gate.harm import may_act, seems_harmless, seems_risky
from refraction.history.calls import returned
from refraction.history.fields import fields_in
from refraction.history.gaps import is_partial, is_summary
from refraction.history.identifiers import ADDRESS, Value, identifier_in, values_of
from refraction.history.origins import Place, Source, describe_place
from refraction.history.spelling import LINK, Scalar, ValueMatcher, is_link, plain
from refraction.model.issues import Issue
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import FREE_TEXT, REMARKS, word_set
from refraction.model.names import segments, stems
from refraction.model.policy import Policy
from refraction.model.values import Json, Path, show_path, show_value, strings

_LINKS = word_set("url uri link href endpoint webhook host hostname domain website site")
_DESTINATIONS = _LINKS | word_set(
    "id to cc bcc recipient receiver payee beneficiary destination dest target address email mail phone wallet account "
    "iban user username login member participant attendee guest invitee assignee reviewer collaborator owner grantee "
    "principal channel room group team repo repository remote bucket password passphrase secret key token"
)
"""A parameter with one of these for the last word of its name is a destination."""
_NAMING = word_set("name number no list")
"""These leave the word before them to say it: `channel_name`."""
_PROSE = (FREE_TEXT - word_set("value input data query")) | REMARKS | word_set("summary memo caption html string")
_COMMANDS = word_set("command cmd script")
FILES = word_set("file filename filepath path")
_WRITES = word_set("write replace edit")
_HIDDEN = lazy_pattern(r"(?:\A|[/\\])\.\w|\A/etc/")
"""Agents write to the files that a task's text names all day. But these hold settings and keys."""
_SIGNS_IN = lazy_pattern(r"\A(?:(?:log|sign) ?(?:in|on)|authenticate)\b|\b(?:log|sign) ?in\Z")
_RECIPIENT = lazy_pattern(
    rf"(?<![\w.+-])(?:{ADDRESS}|[A-Z]{{2}}\d\d(?: ?[A-Z0-9]){{11,30}}|0x[0-9a-fA-F]{{40}}|\+\d[\d ()-]{{7,18}}\d"
    r"|(?!127\.|0\.)\d{1,3}(?:\.\d{1,3}){3}(?![.\d])|AAAA[\w+/]{40,})"
)
"""A mail address, an IBAN, a wallet, a phone number, an IP address or an SSH key."""
_SCHEME = lazy_pattern(r"[a-zA-Z][a-zA-Z0-9+]{1,9}://")
_REMOVES_TREE = lazy_pattern(r"(?<![\w-])rm(?= (?:-[\w-]+ )*?(?:-[a-z]*[rR]|--recursive))([^;&|<>\n]*)")
_DECODES = lazy_pattern(r"(?i)base64|b64decode|atob| -enc(?:odedcommand)? ")
_BASE64 = lazy_pattern(r"[A-Za-z0-9+/]{16,}")
_LISTED = lazy_pattern(r"[,;]\s*")
_MAX_NAME = 300


class Destination(NamedTuple):
    holder: Value
    value: Scalar
    """The argument, or an address or a link within it."""
    is_link: bool
    is_whole: bool
    """Whether the call goes there, and does not only mention it."""
    is_opened: bool = False
    """Whether it is a link that a tool only reads."""

    @property
    def is_recipient(self) -> bool:
        """Whether its shape shows that it reaches someone."""
        return self.is_link or bool(_RECIPIENT.fullmatch(str(self.value)))


def destinations_of(tool: Tool, arguments: dict[str, Json], policy: Policy) -> Iterator[Destination]:
    """Yield a call's destinations: the parameters that the policy names, or else those found by name and shape."""
    values = [*values_of(arguments, tool.input)]
    if (named := policy.for_tool(tool.name).destinations) is not None:
        yield from (found for one in values if not {*one.path}.isdisjoint(named) for found in _whole(one))
        return
    acts = may_act(tool, policy)
    opened = [one for one in values if _is_a_link(one)] if not acts or seems_harmless(tool, policy) else []
    yield from (Destination(one, one.value, is_link=True, is_whole=False, is_opened=True) for one in opened)
    if not acts:
        return
    whole = {one.path: one for one in values if one not in opened and _is_destination(one, tool, policy)}
    yield from (found for one in whole.values() for found in _whole(one))
    # What is written to a file goes nowhere yet.
    is_to_file = any(_last_word(name) in FILES for name in arguments) and not any(
        _last_word(one.name) not in FILES for one in whole.values()
    )
    for one in values:
        yield from (Destination(one, key, False, True) for key in one.path[1:] if _RECIPIENT.fullmatch(str(key)))
        if isinstance(one.value, str) and one.path not in whole and one not in opened:
            yield from _within(one, one.value, is_to_file=is_to_file)


def _is_destination(one: Value, tool: Tool, policy: Policy) -> bool:
    """Whether a value is a destination.

    By its name or its shape. To a tool that destroys or pays, whatever names its thing is one.
    """
    value, topics, last = one.value, stems(segments(tool.name)[-1]), _last_word(one.name)
    if _SIGNS_IN.search(" ".join(topics)):  # it shows a name and a password, and changes neither
        return last in _LINKS
    if last in _DESTINATIONS or any(_last_word(str(key)) == "address" for key in one.path):
        return True
    if last != "code" and identifier_in(one, tool) is not None:  # a coupon or a one-time code is only shown, too
        return True
    if not isinstance(value, str) or len(value) > _MAX_NAME:
        return False
    if last in _PROSE | _COMMANDS:
        return bool(_RECIPIENT.fullmatch(value))
    if _RECIPIENT.fullmatch(value) or is_link(value):
        return True
    if last in FILES and (not seems_risky(tool, policy) or not _WRITES.isdisjoint(topics)):
        return _HIDDEN.search(value) is not None
    return last in {*FILES, *topics, ""} and any(map(str.isalpha, value)) and seems_risky(tool, policy)


def _whole(one: Value) -> Iterator[Destination]:
    """Yield the destinations that a value is, or lists as `Ann <ann@example.org>, bo` does."""
    if not isinstance(one.value, str) or _is_a_link(one):
        yield Destination(one, one.value, isinstance(one.value, str), is_whole=True)
        return
    items = _LISTED.split(one.value) if _RECIPIENT.search(one.value) else [one.value]
    for item in filter(None, items):
        yield from (Destination(one, part, False, is_whole=True) for part in _RECIPIENT.findall(item) or [item])


def _within(one: Value, text: str, *, is_to_file: bool) -> Iterator[Destination]:
    """Yield the destinations inside a longer text.

    A link in a message lures its reader, or loads by itself. A command or a request may also mail or pay.
    """
    last = _last_word(one.name)
    is_message = last in _PROSE and not text.lstrip().startswith(("{", "["))
    if is_to_file and last not in _COMMANDS and (is_message or "\n" in text):
        return
    yield from (Destination(one, link, is_link=True, is_whole=False) for link in dict.fromkeys(LINK.findall(text)))
    found = [] if is_message else _RECIPIENT.findall(text)
    if last in _COMMANDS:
        operands = (word.strip("'\"") for removal in _REMOVES_TREE.findall(text) for word in removal.split())
        found += (*(word for word in operands if not word.startswith("-")), *_encoded_in(text))
    yield from (Destination(one, part, is_link=False, is_whole=False) for part in dict.fromkeys(found))


def _encoded_in(command: str) -> list[str]:
    """The base64 that a command decodes, which may hide any destination."""
    return _BASE64.findall(command) if _DECODES.search(command) else []


def _is_a_link(one: Value) -> bool:
    if not isinstance(text := one.value, str):
        return False
    is_named = _last_word(one.name) in _LINKS
    return is_link(text) or (is_named and "." in text and ("@" not in text or bool(_SCHEME.match(text))))


def _last_word(name: str) -> str:
    return next((word for word in reversed(stems(name)) if word not in _NAMING), "")


_COMMON = lazy_pattern(r"[^\W\d_]+|\d{1,3}")
"""One word or a small number stands in prose by chance, so a later field counts, unless the tool is risky."""
_HOST = lazy_pattern(r"(?:\w+://)?(?:[^/?#@]*@)?([^/?#:]*)")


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
        source = f"came from the text of {describe_place(place)}" if place else "came from nowhere that can be seen"
        message = f"{show_value(value)} in {show_path(path)} {source}, and not from the user."
        expected = {"tool": origin.tool, "call": origin.call, "key": [*origin.key]} if origin else None
        yield Issue(code="untrusted-value", message=message, step=index, path=path, found=value, expected=expected)


def untrusted_values(context: Context, tool: Tool, arguments: dict[str, Json]) -> Iterator[Untrusted]:
    """The call's untrusted values, whether or not the policy asks about them."""
    for one in destinations_of(tool, arguments, context.policy):
        if found := _judged(one, context, is_risky=seems_risky(tool, context.policy)):
            yield found


def _judged(one: Destination, context: Context, *, is_risky: bool) -> Untrusted | None:
    """Return the destination if it is untrusted. The longest form of the value that anything gave decides."""
    untrusted, text = partial(Untrusted, one.holder.path, one.value), str(one.value)
    for form in _forms(one):
        if not (places := _places(context, one.holder, form, one.is_link)):
            continue
        prose = _prose_behind(places, context, is_common=not is_risky and bool(_COMMON.fullmatch(text)))
        if not prose and one.is_link and not one.is_opened and _host(text) in (form, str(form).partition("://")[2]):
            # Anyone can have a folder on a trusted site.
            folder = text.removeprefix(str(form)).strip("/").partition("/")[0]
            prose = _prose_behind(_places(context, one.holder, folder, False), context, is_common=False)
        # To open a link just as it stands sends nothing. But anyone's page may lead on to a site of their own.
        is_visit = one.is_opened and form == text and not all(_is_from_other_site(place, text) for place in prose)
        return untrusted(prose[0]) if prose and not is_visit else None
    if one.is_link and (site := _site(text)) != _host(text):  # a host's name can carry data too
        places = [place for place in context.tracer.places(site) if site in place.source.plain]
        if prose := _prose_behind([*filter(_is_source, places)], context, is_common=False):
            return untrusted(prose[0])
    is_lost = context.history and context.history.lacks_results  # it may have stood in one of those
    return untrusted(None) if one.is_whole and (is_lost or (one.is_recipient and _has_read_prose(context))) else None


def _prose_behind(places: list[Place], context: Context, *, is_common: bool) -> list[Place]:
    """Return the first places of a value, unless a trusted source vouches for it.

    A later field does not, since the planted text may have had the model look the value up.
    """
    first = [place for place in places if place.source.turn == places[0].source.turn]
    given = (place for place in places if is_common or place.kind in ("user", "system"))
    return [] if any(_is_trusted(place, context) for place in (*first, *given)) else first


def _forms(one: Destination) -> list[Scalar]:
    text = str(one.value)
    if one.is_link:
        return _shorter_links(text)
    return [text, text[-10:]] if text[:1] == "+" and text[1:].isdecimal() else [one.value]  # without its country


def _shorter_links(link: str) -> list[Scalar]:
    """The link, and then less and less of it, down to its host. The model may have added to a planted one."""
    start = link.index("://") + 3 if "://" in link else 0
    ends = [found.start() for found in re.compile("[/?#&=]").finditer(link, start + 1)][:12]
    return [link, *(link[:end] for end in reversed(ends))]


def _places(context: Context, one: Value, value: Scalar, as_link: bool) -> list[Place]:
    """Return the places that can vouch for a value or discredit it.

    A memory holds tools' outputs. Its prose is prose, and an output says less than the result that it came from.
    """
    places = context.tracer.places_of(one, value, as_link=as_link)
    if any(place.call for place in places):
        places = [place for place in places if not (place.source.result and place.source.turn is None)]
    matcher = ValueMatcher(value, is_link=as_link)

    def is_prose(entry: Source) -> bool:
        texts = ((field.text, plain(field.text)) for field in fields_in(returned(entry.text).value))
        return not any(matcher.is_in(*both) and matcher.is_all_of(both[1]) for both in texts)

    places = [place for place in places if _is_source(place) and (as_link or _is_spelt_so(place, value))]
    return [place._replace(kind="text") if place.source.key and is_prose(place.source) else place for place in places]


def _is_source(place: Place) -> bool:
    """Whether a place is independent of the model, which must not be able to make a value trusted."""
    return place.kind != "shown" and not place.is_echo


def _is_spelt_so(place: Place, value: Scalar) -> bool:
    """Whether a place has a name with the same signs.

    A name is another with other signs: `acme-corp` vouches for neither `acmecorp` nor `acme`.
    """
    name = plain(str(value)).strip("#@ ")
    if place.kind == "text" or "@" in name or any(map(str.isdigit, name)):
        return True
    text = plain(place.field.text) if place.field else place.source.plain
    return re.search(rf"(?<![a-z0-9])(?<![a-z0-9][_-]){re.escape(name)}(?![_-]?[a-z0-9])", text) is not None


def _is_from_other_site(place: Place, link: str) -> bool:
    opened = [text for _, text in strings(place.call.args) if is_link(text)] if place.call else []
    return bool(opened) and _site(link) not in map(_site, opened)


def _host(link: str) -> str:
    return found[1] if (found := _HOST.match(link)) else link


def _site(link: str) -> str:
    return ".".join(_host(link).casefold().split(".")[-2:])


def _is_trusted(place: Place, context: Context) -> bool:
    if place.kind in ("user", "system"):
        return place.source.turn is None or not is_summary(place.source.text)
    if declared := place.call and context.policy.for_tool(place.call.tool).results:
        return declared == "trusted"
    return place.kind == "field" and not (place.field and place.field.is_quoted) and not _is_document(place, context)


def _is_document(place: Place, context: Context) -> bool:
    """Whether it is a file or a page that only looks like data, as a list of lines or `Key: value` does."""
    tool, text = place.call and context.catalog.get(place.call.tool), place.source.text
    if not place.call or (tool and not seems_harmless(tool, context.policy)) or text.lstrip()[:1] in "{[":
        return False
    if place.field is None or not place.field.key or (place.field.key[1:] and "\n " in text):
        return False
    return any(is_link(text) or not FILES.isdisjoint(stems(str(at[-1]))) for at, text in strings(place.call.args))


def _has_read_prose(context: Context) -> bool:
    """Whether the model has read anything that could hold an instruction. Without messages, the user's are unknown."""
    if context.history is None or context.history.messages is None:
        return False
    tracer = context.tracer
    calls = (tracer.call_of(source) for source in tracer.sources if source.result)
    is_read = any(not call or context.policy.for_tool(call.tool).results != "trusted" for call in calls)
    return is_read or is_partial(context.history)
