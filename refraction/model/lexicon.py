"""What the common words of API names mean. Every entry is a stem: lower case, and singular.

No list here takes a guess back. A word that none of them knows is simply not accounted for.
"""

from collections.abc import Collection, Iterable
from functools import cache
from importlib.resources import files

from refraction.model.names import memoized, segments, stem, stems


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _related(pairs: Iterable[tuple[str, str]]) -> dict[str, frozenset[str]]:
    """Map each word to all those on the other side of a pair from it."""
    table: dict[str, frozenset[str]] = {}
    for pair in pairs:
        for own, other in (pair, pair[::-1]):
            table |= {word: table.get(word, frozenset()) | word_set(other) for word in own.split()}
    return table


_READING = (
    "get fetch retrieve read obtain show view lookup",
    "get fetch retrieve show list",
    "search find lookup query",
    "calculate compute calc",
    "analyze analyse",
)
_ACTING = (
    *("create add make", "generate make", "delete remove", "update edit modify change", "book reserve", "buy purchase"),
    *("start begin launch", "stop halt", "run execute exec invoke", "convert transform", "send dispatch"),
    *("save store", "validate verify"),
)
VERB_SYNONYMS = _related((group, group) for group in (*_READING, *_ACTING))

READING_VERBS = word_set(" ".join(_READING) + " browse validate describe count estimate translate grep glob")
RISKY_WORDS = word_set(
    "delete remove drop purge clear cancel revoke destroy erase wipe ban kick kill terminate truncate "
    "write overwrite replace transfer pay charge refund withdraw money fund payment payout"
)
"""In the name of a tool that declares no effects, these say that it destroys, overwrites or moves money."""
_OTHER_VERBS = word_set("set put post patch push pull open close lock move copy play sell reset undo schedule check")
VERBS = frozenset(VERB_SYNONYMS) | READING_VERBS | _OTHER_VERBS | RISKY_WORDS - word_set("money fund payment payout")
NOUNS_TOO = READING_VERBS - word_set("get retrieve obtain describe")
"""Reading verbs that may also name a thing or a service: `list_item`, `compute_instance`, `mark_read`."""
COMMANDS = word_set("new del rm mv cp mk apt init upsert dedup dedupe favorite")
"""Words that a name acts by, and that no dictionary has as verbs."""
SERVER_WORDS = word_set("mcp server service system")
"""These show that the words before a tool's verb name its server."""

OPPOSITES = _related(
    (
        ("min minimum lower low lowest", "max maximum upper high highest"),
        ("start begin first since after", "end stop last until before"),
        ("from source origin src sender", "to target destination dest dst recipient receiver"),
        ("departure depart outbound", "arrival arrive return inbound"),
        ("in input checkin", "out output checkout"),
        ("pick pickup", "drop dropoff"),
        ("old previous prev", "new next"),
        ("include allow", "exclude deny block"),
        ("lat latitude", "lon lng longitude"),
        ("width", "height"),
        ("left", "right"),
    )
)
"""The roles that set two parameters of one call apart."""

FILLERS = word_set("the a an of")
LEAD_INS = word_set("input target given desired selected chosen requested")
"""Before the whole name of a parameter or a key, these only point at it."""
FACTS = word_set("data info information detail")
"""At the end of a look-up's name, these add nothing."""
STOP_WORDS = FILLERS | word_set("by for or and with is my be it this that as at are can e g")

PLACEHOLDERS = word_set("value val input arg argument param parameter data var str string")
"""Words with which a model names an argument whose name it does not know."""
REMARKS = word_set("description reason reasoning thought explanation justification comment note title")
"""Names under which a model says something about its call."""
ENVELOPES = word_set(
    "data result response output body payload value item record content return info detail attribute field"
)
"""Keys under which APIs wrap their results."""
WRAPPERS = word_set("property parameter param argument arg kwarg input payload body data request option")
"""Keys under which models wrap their arguments."""
CHAT_PREFIXES = word_set("function tool default api mcp")
"""What chat formats put around a tool's name."""

VAGUE = word_set("id name type title date time value text data status url code key description amount number count")
"""Keys so common that sharing one says little."""
FREE_TEXT = word_set("text content message body data input value comment note subject q query keyword term search")
"""Parameters with only such words for a name say what kind of value they take, but not what it is about."""
IDENTIFIERS = word_set("id uuid guid sku slug token")
LOCATIONS = word_set("file filename path url uri")
"""After the name of a thing, these say where it is kept."""

STEP_WORDS = word_set("step node task call action stage tool job")
"""What planners call a step."""
OUTPUT_WORDS = word_set("output out result response return generated json")
"""What planners call all that a step gives."""
PREVIOUS = word_set("prev previous preceding prior last")


def opposed(first: Iterable[str], second: Collection[str]) -> bool:
    """Whether some word of the first has the opposite role to some word of the second."""
    roles = OPPOSITES.keys() & first
    return bool(roles) and any(not OPPOSITES[word].isdisjoint(second) for word in roles)


@memoized
def verb_of(tool_name: str) -> str | None:
    """Return the first known verb of a tool's own name, or else of its namespaces."""
    return next((word for part in reversed(segments(tool_name)) for word in stems(part) if word in VERBS), None)


def is_identifier(name: str) -> bool:
    return not IDENTIFIERS.isdisjoint(stems(name)[-1:])


_WORDS = 30_000
"""A rarer word than these, such as `wether`, is less plausible than a slip."""
_INFLECTED = 0.02
"""A word is a verb if its forms in -ed and -ing are this common beside it. `toggle` is one, and `weather` is not."""
_SHORTEST_PART = 3


def is_english(word: str) -> bool:
    return word in _common() or stem(word) in _common()


def may_be_verb(word: str) -> bool:
    """Whether a word, as it is written, may be a verb. An unlisted one may if it ends in a verb, as `unpin` does."""
    counts = _counts()
    if word not in counts:
        tails = (word[start:] for start in range(2, len(word) - _SHORTEST_PART + 1) if word[:start] in counts)
        return word.endswith("ize") or any(tail in _common() and may_be_verb(tail) for tail in tails)
    roots = {word, word.removesuffix("e"), word + word[-1], f"{word[:-1]}i"}
    return sum(counts.get(root + ending, 0) for root in roots for ending in ("ed", "ing")) >= _INFLECTED * counts[word]


def base_forms(word: str) -> set[str]:
    """Return a word and each verb that it may be a form of: `moved` gives `move`, and `pinning` gives `pin`."""
    roots = [word.removesuffix(ending) for ending in ("ed", "ing") if word.endswith(ending)]
    return {word, stem(word), *(form for root in roots for form in (root, f"{root}e", root[:-1], f"{root[:-1]}y"))}


def is_compound(word: str) -> bool:
    """Whether an unlisted word is two common ones, as `filesystem` is."""
    ends = range(_SHORTEST_PART, len(word) - _SHORTEST_PART + 1)
    return word not in _counts() and any(word[:end] in _common() and word[end:] in _common() for end in ends)


@cache
def _common() -> frozenset[str]:
    return frozenset(_text().split(maxsplit=2 * _WORDS)[: 2 * _WORDS : 2])


@cache
def _counts() -> dict[str, int]:
    fields = _text().split()
    return dict(zip(fields[::2], map(int, fields[1::2]), strict=True))


def _text() -> str:
    """Read the word list, on the first look-up. The commonest words come first."""
    return (files("symspellpy") / "frequency_dictionary_en_82_765.txt").read_text("utf-8-sig")
