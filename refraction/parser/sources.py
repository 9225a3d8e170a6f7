"""The way in: any input to steps."""

from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter, itemgetter
from typing import Any

from refraction.catalog.catalog import Catalog
from refraction.gate.signals import Signal
from refraction.model.policy import DEFAULT_POLICY, Limits
from refraction.model.references import bare
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Fault, limit_exceeded, unreadable
from refraction.parser.origin import Held, Place, snapshot_of
from refraction.parser.parsed import Parsed
from refraction.parser.plans.marks import may_refer
from refraction.parser.structured.entries import block_split_calls, repeated_writes
from refraction.parser.structured.leftovers import hold_for_lost_calls, reasoning_of
from refraction.parser.structured.messages import Finder, Site, is_message
from refraction.parser.structured.objects import read_object, says_only_a_call, stub_of
from refraction.parser.values.literals import read_values
from refraction.parser.values.plain import size_of
from refraction.parser.well_formed import read_well_formed
from refraction.providers.fields import field_at, fields_of, text_at
from refraction.providers.mistral import derived_id, short_id

_ENTRY = attrgetter("entry")


def parse(source: Any, catalog: Catalog, limits: Limits, has_references: bool = True) -> Parsed:
    """The calls in a text, a list, a message or a response. What cannot be read is an issue, never an exception."""
    parsed = read_well_formed(source, catalog, limits) or _parse(source, catalog, limits, has_references)
    if catalog.index.acts_on_repeats and (repeats := repeated_writes(parsed.steps, catalog)):
        unread = {issue.step for issue in parsed.issues}
        parsed.notes = sorted((*parsed.notes, *(one for one in repeats if one[0] not in unread)), key=itemgetter(0))
    return parsed


def _parse(source: Any, catalog: Catalog, limits: Limits, has_references: bool) -> Parsed:
    if type(source) is str and source.lstrip().startswith("["):
        from refraction.parser.listed_calls import read_listed_calls  # late, since most inputs are no text

        if parsed := read_listed_calls(source, catalog, limits):
            return parsed
    if isinstance(source, Iterator):
        source = [item for _, item in zip(range(50 * limits.steps + 1), source, strict=False)]
    reading, snapshot = Reading(catalog, limits, has_references=has_references), snapshot_of(source)
    try:
        drafts = _read(source, reading)
        parsed = reading.finish(drafts, snapshot)
        if any(map(_ENTRY, drafts)) or (drafts[1:] and may_refer(parsed.steps)):
            from refraction.parser.plans.linking import linked  # late, since few inputs are plans

            return linked(parsed, drafts, reading)
        return parsed
    except Fault as fault:
        return _refused(source, fault, catalog, snapshot)


def _refused(source: Any, fault: Fault, catalog: Catalog, snapshot: bytes | Held | str) -> Parsed:
    """An input that is refused whole. A provider's calls stay, unread, since each must be answered."""
    sites: list[Site] = []
    finder = Finder(Reading(catalog, DEFAULT_POLICY.limits))
    with suppress(Fault):
        sites += finder.find(source)
    stubs = [stub_of(site.node, site.form, site.path, finder.reading) for site in sites if site.form]
    stubs = [stub.block(fault) for stub in stubs if stub.id or stub.place.provider.checks_history]
    reading = Reading(catalog, DEFAULT_POLICY.limits.model_copy(update={"steps": len(stubs)}))
    reading.faults.append(fault)
    return reading.finish(stubs, snapshot)


def _read(source: Any, reading: Reading) -> list[Draft]:
    if isinstance(source, bytes | bytearray):
        try:
            source = source.decode()
        except UnicodeDecodeError:
            raise unreadable("the input is bytes that are not UTF-8") from None
    if source is None:
        return []
    if isinstance(source, str):
        _admit([source], reading)
        return _read_text(Site((), source), reading)
    finder = Finder(reading)
    sites = list(finder.find(source))
    if not finder.faults and _may_be_plan(source, sites, finder) and (drafts := _read_as_plan(source, reading)):
        return drafts
    words = [*finder.explanations, *(site.node for site in sites if site.host)]
    if not all(site.host for site in sites):  # beside real calls, a message's text only explains them
        sites = [site for site in sites if not site.host]
    texts = [field_at(site.node, site.form.arguments) if site.form else site.node for site in sites]
    _admit([text for text in texts if isinstance(text, str)], reading)
    drafts = _read_sites(sites, reading)
    if not drafts and not finder.passes_calls and not any(map(str.strip, words)):
        thoughts = [*reasoning_of(finder)]
        _admit([site.node for site in thoughts], reading)
        drafts = _read_sites(thoughts, reading, are_asides=True)
    if len(drafts) > 1:
        block_split_calls(drafts)
    if not finder.faults and sum(map(len, words)) <= reading.limits.input_bytes:
        hold_for_lost_calls(finder, drafts, words, reading)
    finder.report(has_calls=bool(drafts))
    _check_raw_arguments(source, drafts, reading)
    return drafts


def _may_be_plan(source: Any, sites: list[Site], finder: Finder) -> bool:
    for site in sites:
        if site.path[1:] or type(site.node) is not dict or not says_only_a_call(site.node):
            return all(_may_be_step(source, one) for one in sites)
    return not sites and not finder.passes_calls


def _may_be_step(source: Any, site: Site) -> bool:
    """Unlike a text, or a call that only a provider writes so."""
    if site.host:  # a step may have an `output` or a `content` too, but no speaker
        return not is_message(fields_of(field_at(source, site.message)))
    if site.form is None or site.form.provider == "plain":
        return not isinstance(site.node, str) or (
            all(type(key) is int for key in site.path[-2:]) and len(site.path) > 1
        )
    return len(site.form.name) == 1 and "type" not in fields_of(site.node)


def _read_as_plan(source: Any, reading: Reading) -> list[Draft]:
    from refraction.parser.plans.objects import read_plan  # late, since few inputs are plans

    return read_plan(source, reading)


def _read_sites(sites: list[Site], reading: Reading, *, are_asides: bool = False) -> list[Draft]:
    drafts: list[Draft] = []
    for site in sites:
        found = _read_text(site, reading, is_aside=True) if are_asides else _read_site(site, reading)
        reading.labels.update(bare(draft.label) for draft in found if draft.label)
        drafts += found
        reading.check_count(len(drafts))
    return drafts


def _admit(texts: list[str], reading: Reading) -> None:
    limit = reading.limits.input_bytes
    if sum(map(len, texts)) > limit or sum(map(size_of, texts)) > limit:
        raise limit_exceeded("input_bytes", limit)
    reading.texts = texts


def _read_site(site: Site, reading: Reading) -> list[Draft]:
    if site.form:
        return read_object(site.node, site.form, site.path, reading)
    if not isinstance(site.node, str):
        keys = ", ".join(key for key in list(fields_of(site.node))[:8] if isinstance(key, str))
        fault = unreadable(f"a value of type {type(site.node).__name__} that names no tool is not a call")
        draft = Draft(id=text_at(site.node, "id") or None, place=Place(site.path))
        return [draft.block(fault, keys and f"an object with the keys {keys}")]
    return _read_text(site, reading)


def _read_text(site: Site, reading: Reading, *, is_aside: bool = False) -> list[Draft]:
    # Imported here because compiling its patterns would be most of the package's import time.
    from refraction.parser.text.reply import read_aside, read_content, read_line, read_text

    read = read_aside if is_aside else read_content if site.host else read_line if site.path else read_text
    reading.is_in_message = bool(site.host)
    drafts = read(site.node, reading)
    seed = short_id(f"{site.path}{site.node}") if drafts and site.host else ""
    for number, draft in enumerate(drafts):
        draft.place = draft.place._replace(path=site.path, host=site.host, message=site.message)
        if site.host:
            draft.id = draft.id or derived_id(seed, str(number))
            draft.note(Signal.OTHER_NOTATION, "the call was written in the message's text")
    return drafts


def _check_raw_arguments(source: Any, drafts: list[Draft], reading: Reading) -> None:
    """A framework may complete cut-off arguments and drop repeated keys, but keep the text that shows it."""
    parsed = [draft for draft in drafts if draft.place.form and draft.place.provider.raw_arguments]
    by_id = {draft.id: draft for draft in parsed if draft.id}
    for message, kept in dict.fromkeys((one.place.message_path, one.place.provider.raw_arguments) for one in parsed):
        for path, keys in kept:
            calls = field_at(source, (*message, *path))
            for call in calls if isinstance(calls, list) else ():
                if (draft := by_id.get(text_at(call, "id"))) and (text := text_at(call, *keys)).strip():
                    try:
                        read_values(text, reading.limits.depth)
                    except Fault as fault:
                        draft.block(fault, text)
