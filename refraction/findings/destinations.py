"""The values of a call that say where it sends something, who gets access, or what it destroys."""

from collections.abc import Iterator
from typing import NamedTuple

from refraction.catalog import Tool
from refraction.checker.identifiers import ADDRESS, Value, identifier_in, values_of
from refraction.gate.harm import may_act, seems_harmless, seems_risky
from refraction.history.spelling import LINK, Scalar, is_link
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import FREE_TEXT, REMARKS, word_set
from refraction.model.names import segments, stems
from refraction.model.policy import Policy
from refraction.model.values import Json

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
    """Those that the policy names for the tool, or else those that their names and shapes show."""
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
    """By its name or its shape. To a tool that destroys or pays, whatever names its thing is one."""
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
    """Each of a list such as `Ann <ann@example.org>, bo`."""
    if not isinstance(one.value, str) or _is_a_link(one):
        yield Destination(one, one.value, isinstance(one.value, str), is_whole=True)
        return
    items = _LISTED.split(one.value) if _RECIPIENT.search(one.value) else [one.value]
    for item in filter(None, items):
        yield from (Destination(one, part, False, is_whole=True) for part in _RECIPIENT.findall(item) or [item])


def _within(one: Value, text: str, *, is_to_file: bool) -> Iterator[Destination]:
    """A link in a message lures its reader, or loads by itself. A command or a request may also mail or pay."""
    last = _last_word(one.name)
    is_message = last in _PROSE and not text.lstrip().startswith(("{", "["))
    if is_to_file and last not in _COMMANDS and (is_message or "\n" in text):
        return
    yield from (Destination(one, link, is_link=True, is_whole=False) for link in dict.fromkeys(LINK.findall(text)))
    found = () if is_message else dict.fromkeys(_RECIPIENT.findall(text))
    yield from (Destination(one, part, is_link=False, is_whole=False) for part in found)


def _is_a_link(one: Value) -> bool:
    if not isinstance(text := one.value, str):
        return False
    is_named = _last_word(one.name) in _LINKS
    return is_link(text) or (is_named and "." in text and ("@" not in text or bool(_SCHEME.match(text))))


def _last_word(name: str) -> str:
    return next((word for word in reversed(stems(name)) if word not in _NAMING), "")
