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
from refraction.checker.identifiers import Value
from refraction.checker.origins import places_of, tracer_of, whereabouts
from refraction.checker.values import MAX_FAULTS
from refraction.findings.destinations import FILES, Destination, destinations_of
from refraction.gate.harm import seems_harmless, seems_risky
from refraction.history.gaps import is_partial, is_summary
from refraction.history.origins import Place, Source
from refraction.history.result_fields import fields_in
from refraction.history.results import returned
from refraction.history.spelling import Scalar, Sought, is_link, plain
from refraction.model.issues import Issue
from refraction.model.lazy import lazy_pattern
from refraction.model.names import stems
from refraction.model.values import Json, Path, show_path, show_value, strings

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
        source = f"came from the text of {whereabouts(place)}" if place else "came from nowhere that can be seen"
        message = f"{show_value(value)} in {show_path(path)} {source}, and not from the user."
        expected = {"tool": origin.tool, "call": origin.call, "key": [*origin.key]} if origin else None
        yield Issue(code="untrusted-value", message=message, step=index, path=path, found=value, expected=expected)


def untrusted_values(context: Context, tool: Tool, arguments: dict[str, Json]) -> Iterator[Untrusted]:
    """The call's untrusted values, whether or not the policy asks about them."""
    for one in destinations_of(tool, arguments, context.policy):
        if found := _judged(one, context, is_risky=seems_risky(tool, context.policy)):
            yield found


def _judged(one: Destination, context: Context, *, is_risky: bool) -> Untrusted | None:
    """The longest form of the value that anything gave decides."""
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
        places = [place for place in tracer_of(context).places(site) if site in place.source.plain]
        if prose := _prose_behind([*filter(_is_source, places)], context, is_common=False):
            return untrusted(prose[0])
    is_lost = context.history and context.history.lacks_results  # it may have stood in one of those
    return untrusted(None) if one.is_whole and (is_lost or (one.is_recipient and _has_read_prose(context))) else None


def _prose_behind(places: list[Place], context: Context, *, is_common: bool) -> list[Place]:
    """The first places of a value, unless something vouches for it.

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
    """A memory holds tools' outputs. Its prose is prose, and an output says less than the result that it came from."""
    places = places_of(context, one, value, as_link=as_link)
    if any(place.call for place in places):
        places = [place for place in places if not (place.source.result and place.source.turn is None)]
    sought = Sought(value, is_link=as_link)

    def is_prose(entry: Source) -> bool:
        texts = ((field.text, plain(field.text)) for field in fields_in(returned(entry.text).value))
        return not any(sought.is_in(*both) and sought.is_all_of(both[1]) for both in texts)

    places = [place for place in places if _is_source(place) and (as_link or _is_spelt_so(place, value))]
    return [place._replace(kind="text") if place.source.key and is_prose(place.source) else place for place in places]


def _is_source(place: Place) -> bool:
    """Nothing that the model said or sent is one, so it cannot make a value trusted."""
    return place.kind != "shown" and not place.is_echo


def _is_spelt_so(place: Place, value: Scalar) -> bool:
    """A name is another with other signs: `acme-corp` vouches for neither `acmecorp` nor `acme`."""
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
    tracer = tracer_of(context)
    calls = (tracer.call_of(source) for source in tracer.sources if source.result)
    is_read = any(not call or context.policy.for_tool(call.tool).results != "trusted" for call in calls)
    return is_read or is_partial(context.history)
