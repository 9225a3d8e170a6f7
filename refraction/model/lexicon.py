"""What the common words of API names mean. Every entry is a stem: lower case, and singular."""

from collections.abc import Iterable

from refraction.model.names import remembered, segments, stems


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _groups(*groups: str) -> dict[str, frozenset[str]]:
    """Each word, with all the words that share a group with it."""
    table: dict[str, frozenset[str]] = {}
    for group in map(_set, groups):
        for word in group:
            table[word] = table.get(word, frozenset()) | group
    return table


_READ = "get fetch retrieve read obtain show view search find lookup query list browse"
_COMPUTE = "calculate compute calc"

VERB_SYNONYMS = _groups(
    _READ,
    _COMPUTE,
    "create add make new generate",
    "delete remove",
    "update edit modify change",
    "book reserve",
    "book schedule",
    "buy purchase",
    "start begin launch",
    "stop halt",
    "run execute exec invoke",
    "check validate verify",
    "analyze analyse",
    "convert transform",
    "send dispatch",
    "save store",
)

NOUN_SYNONYMS = _groups(
    "q query keyword term search",
    "id identifier",
    "n num number count",
    "qty quantity amount",
    "from source origin src",
    "to target destination dest dst",
    "start begin",
    "end finish",
    "lon lng longitude",
    "url uri link",
    "text content body",
    "message msg",
    "dir directory folder",
    "location place",
    "info information detail",
    "path filename filepath",
    "cmd command",
    "db database",
    "tz timezone",
)

HARMLESS_VERBS = _set(f"{_READ} {_COMPUTE} check validate analyze analyse describe count estimate translate")
RISKY_VERBS = _set(
    "delete remove drop purge clear cancel revoke transfer pay refund destroy erase wipe withdraw "
    "ban kick kill terminate truncate"
)
MONEY = _set("money fund payment payout refund transfer")
"""What makes any verb but a harmless one move money, as in `send_money` and `create_refund`."""
OVERWRITING_VERBS = _set("write overwrite replace")
VERBS = (
    frozenset(VERB_SYNONYMS)
    | HARMLESS_VERBS
    | RISKY_VERBS
    | _set("set put post patch push pull write open close lock look move copy play sell reset undo preview")
)
QUESTIONS = _set("is are was has have can could should would will does did whether if")
"""A name that opens with one of these asks, and does nothing. These are whole words, not stems."""

OPPOSITES: dict[str, frozenset[str]] = {}
for _left, _right in (
    ("min minimum lower low lowest", "max maximum upper high highest"),
    ("start begin first since after", "end stop last until before"),
    ("from source origin src sender", "to target destination dest dst recipient receiver"),
    ("departure depart outbound", "arrival arrive return inbound"),
    ("in input checkin login", "out output checkout logout"),
    ("pick pickup", "drop dropoff"),
    ("up", "down off"),
    ("on enable", "off disable"),
    ("old previous prev", "new next"),
    ("include allow", "exclude deny block"),
    ("lat latitude", "lon lng longitude"),
    ("width", "height"),
    ("left", "right"),
    ("asc ascending", "desc descending"),
    ("buy bid", "sell ask"),
    ("get read", "set write unread"),
    ("open", "close closed"),
    ("add create", "remove delete"),
    ("sync", "async"),
    ("public", "private"),
    ("lt lte le", "gt gte ge"),
    ("cc", "bcc"),
):
    OPPOSITES |= {word: OPPOSITES.get(word, frozenset()) | _set(_right) for word in _left.split()}
    OPPOSITES |= {word: OPPOSITES.get(word, frozenset()) | _set(_left) for word in _right.split()}

UNITS = _set(
    "ms milli millisecond sec second minute hour day week month year km kilometer mile meter cm mm ft feet inch "
    "kg gram lb pound oz byte kb mb gb cent usd eur dollar percent pct celsius fahrenheit radian degree"
)
NEGATIONS = _set("no not non without except exclude excluded skip ignore disable hide dry")
QUALIFIERS = UNITS | NEGATIONS | _set("min minimum max maximum before after since until above below than all only")
"""Words that change what a name means when they are added to it."""

CONNECTIVES = _set("a an the of by for or and with is my be it this that as at are can e g")
FACTS = _set("data info information detail")
"""Words that add nothing to the name of a look-up, but make `cancel_order_info` one."""
FILLERS = CONNECTIVES | FACTS | _set("api tool function func fn method endpoint mcp")
"""Words that add nothing to a tool's name."""

LISTING_VERBS = _set("list search find query browse")
DIRECTED = _set("to from into convert transform translate exchange copy move transfer sync")
"""Words after which the order of a name's other words says which way it goes."""
MEASURES = _set("price cost quantity discount tax weight age")

PLACEHOLDERS = _set("value val input arg argument param parameter data field item x var str string text content")
"""Words with which a model names an argument whose name it does not know."""

MODIFIERS = (
    PLACEHOLDERS
    | CONNECTIVES
    | _set("target given desired selected chosen requested preferred current name main actual found returned resulting")
)
"""Words that leave a name's meaning as it is."""

RELATIONS = _set("parent child manager owner author sender reply backup previous original other related duplicate")
"""Words that make a name about something else: a `parent_id` is not the `id`."""

SETTINGS = _set(
    "encoding mode format language lang locale timezone timeout verbose version limit page sort order priority "
    "description comment note label tag username"
)
"""Names of arguments that say how a call is made, or something about it, and so seldom hold its subject."""

CARRIERS = _set("path file url uri base id type format length size hash")
"""After a word for prose, these name something else than the prose: `content_path`, `body_base64`."""

ENVELOPES = _set(
    "data result response output body payload value item record content return info detail attribute field"
)
"""Keys under which APIs wrap their results."""

WRAPPERS = _set("properties parameters params arguments args kwargs input inputs payload body data request")
"""Keys under which models wrap their arguments. These are whole keys, not stems."""

VAGUE = _set("id name type title date time value text data status url code key description amount number count")
"""Keys so common that sharing one says little."""

COMMENTARY = _set("explanation justification rationale reason reasoning thought thinking")
"""Names under which a model explains its call. What it says there is no tool's input."""

PROSE = _set("text content message body comment note description summary")
"""Names of parameters that take sentences."""

IDENTIFIERS = _set("id uuid guid sku slug token")
SECRETS = _set("token password secret credential apikey key auth authorization")
PROVIDER_NAMESPACES = _set("function tool default api mcp action")


def opposed(first: Iterable[str], second: Iterable[str]) -> bool:
    """Whether some word of the first is the opposite of some word of the second."""
    words, others = set(first), set(second)
    return any(not others.isdisjoint(_opposites(word)) for word in words) or any(
        not words.isdisjoint(_opposites(other)) for other in others
    )


@remembered
def _opposites(word: str) -> frozenset[str]:
    """Those in the table, and what is left of `unlock` or `insensitive` without its prefix."""
    prefixes = [prefix for prefix in ("in", "dis", "de", "non") if len(word) > len(prefix) + 3]
    bases = {word.removeprefix(prefix) for prefix in ("un", *prefixes)} - {word}
    return OPPOSITES.get(word, frozenset()) | bases


@remembered
def verb_of(tool_name: str) -> str | None:
    """The first known verb of a tool's own name, or else of its namespaces."""
    return next((word for part in reversed(segments(tool_name)) for word in stems(part) if word in VERBS), None)
