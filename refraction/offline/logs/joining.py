"""Joins logged exchanges, each a request with its reply, into conversations.

Neither a trace nor a session is a conversation: a conversation spans traces, and a trace may hold several agents. So
the messages decide. An exchange follows the one whose request and reply it repeats. Where the host has changed the
history in between, or rows are missing, it follows the one that wrote the latest reply which it still holds.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Generic, Literal, NamedTuple, TypeVar

from refraction.messages.transcripts import lost_turns
from refraction.model.values import Json
from refraction.offline.logs.fingerprints import (
    Fingerprint,
    fingerprints_backwards,
    instructions_end,
    reply_fingerprints,
    result_ids,
)
from refraction.offline.logs.store import Store, items, listed, loads

REMEMBERED = 25_000
"""How many keys of the latest exchanges are held in memory, at the least. The others are found in the database."""
_MAX_RANKED, _MAX_COMPARED = 256, 8
"""Of the exchanges that wrote one and the same thing, how many of the latest are ranked, and how many then compared."""
_MAX_CANDIDATES = 4096
_LOST_TURNS = lost_turns(None).message

K = TypeVar("K")
V = TypeVar("V")


class _Recent(Generic[K, V]):
    """A dict that forgets its oldest entries."""

    def __init__(self) -> None:
        self._new: dict[K, V] = {}
        self._old: dict[K, V] = {}

    def get(self, key: K) -> V | None:
        return self._new.get(key) or self._old.get(key)

    def pop(self, key: K) -> V | None:
        old = self._old.pop(key, None)
        return self._new.pop(key, old)

    def put(self, key: K, value: V) -> None:
        if len(self._new) >= REMEMBERED:
            self._old, self._new = self._new, {}
        self._new[key] = value


class _StoredExchange(NamedTuple):
    """A row of the store's `exchanges`."""

    id: int
    start: float
    end: float
    depth: int
    """How many messages it sent, as a negative number if it has no reply."""
    own: int
    trace: int
    session: int
    key: int
    link: int
    name: int
    is_stored: bool


class _Parent(NamedTuple):
    exchange: _StoredExchange
    conversation: int
    is_last: bool
    """Whether nothing has gone on from it yet."""


class _Body(NamedTuple):
    sent: list[Json]
    echo_end: int
    reply: list[Json]

    @property
    def until_reply(self) -> list[Json]:
        return self.sent + self.reply if self.reply else self.sent[: self.echo_end]


class Joiner:
    """Fills the store's `links`, which give each exchange its conversation."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._place = self._indexed = 0
        self._has_tool_index = False
        self._open: _Recent[int, int] = _Recent()
        """The conversation of each exchange that nothing has gone on from, by its id."""
        self._by_key: _Recent[int | tuple[int, int], list[_StoredExchange]] = _Recent()
        """By a key alone, with a session or trace, or with the hash of a reply."""
        self._seen: _Recent[int, bool] = _Recent()
        self._running: _Recent[int, list[_StoredExchange]] = _Recent()
        """By trace."""
        store.query("CREATE INDEX links_by_conversation ON links (conversation)")

    def join(self) -> None:
        for row in self._store.query("SELECT * FROM exchanges ORDER BY start, abs(depth), depth DESC, end DESC, id"):
            exchange = _StoredExchange._make(row)
            if self._is_repeat(exchange):
                continue
            if not (exchange.link or exchange.is_stored):
                self._link(exchange, None)
            elif conversation := exchange.link and self._by_exact_history(exchange, exchange.link):
                self._link(exchange, conversation, instructions=self._head(exchange) if exchange.is_stored else ())
            else:
                self._search(exchange)

    def _link(
        self,
        exchange: _StoredExchange,
        conversation: int | None,
        earlier: Sequence[Json] = (),
        lead: Sequence[Json] = (),
        instructions: Sequence[Json] = (),
    ) -> None:
        """Add an exchange to a conversation, or start a new one with it.

        `earlier` are messages that another conversation has, and `lead` are those before its tail that none has.
        """
        self._place += 1
        conversation = conversation or self._place
        if earlier or lead or instructions:
            texts = [*map(items, (earlier, lead, instructions))]
            self._store.insert("links", (self._place, conversation, exchange.id, *texts), sum(map(len, texts)))
        else:
            self._store.insert("links", (self._place, conversation, exchange.id, 0, 0, 0))
        self._open.put(exchange.id, conversation)
        for key in (exchange.key, exchange.name):
            # Nearly always it is alone with its key. Where there are rivals, each is also found by its trace.
            if key and len(candidates := self._add_candidate(key, exchange)) > 1:
                for one in candidates if len(candidates) == 2 else [exchange]:
                    if one not in (self._by_key.get((key, one.session or one.trace)) or ()):
                        self._add_candidate((key, one.session or one.trace), one)

    def _add_candidate(self, key: int | tuple[int, int], exchange: _StoredExchange) -> list[_StoredExchange]:
        candidates = self._by_key.get(key) or []
        candidates.append(exchange)
        if len(candidates) > _MAX_CANDIDATES:
            del candidates[: _MAX_CANDIDATES // 2]
        self._by_key.put(key, candidates)
        return candidates

    def _is_repeat(self, exchange: _StoredExchange) -> bool:
        """Whether it was read before: in a file that overlaps, or as another layer of instrumentation recorded it."""
        if exchange.own:
            if self._seen.get(exchange.own):
                return True
            if exchange.depth >= 0:
                self._seen.put(exchange.own, True)
        if exchange.depth < 0 or not exchange.end:
            return False
        running = [one for one in self._running.get(exchange.trace) or () if one.end >= exchange.start]
        if any(self._are_copies(one, exchange) for one in running):
            return True
        self._running.put(exchange.trace, [*running[-_MAX_COMPARED:], exchange])
        return False

    def _are_copies(self, one: _StoredExchange, other: _StoredExchange) -> bool:
        if self._reply_identities(one) != self._reply_identities(other):
            return False
        first, second = (
            [fingerprint.identity for _, fingerprint in fingerprints_backwards(self._body(x).until_reply)]
            for x in (one, other)
        )
        return first == second

    # The usual case: the host has sent the same messages again, then the reply, then what is new.

    def _by_exact_history(self, exchange: _StoredExchange, link: int) -> int | None:
        """Find the exchange whose messages this one repeats, close it, and return its conversation."""
        candidates = self._by_key.get(link) or []
        is_alone = len(candidates) == 1 and candidates[0].trace == exchange.trace
        if is_alone and (conversation := self._open.pop(candidates[0].id)):
            self._by_key.pop(link)
            return conversation
        near = self._still_open((link, exchange.session or exchange.trace))
        if exchange.is_stored:
            found = near or self._still_open(link)
        elif len(near) == 1 and near[0].trace == exchange.trace:
            found = near
        else:  # several conversations may have begun alike, so the reply must be the same too
            echo = self._echo_identities(exchange)
            found = [one for one in near if echo in (self._reply_identities(one), ())] or self._with_same_reply(
                exchange, link, echo
            )
        if not found:
            return None
        return self._open.pop((found[0] if len(found) == 1 else max(found, key=partial(_nearness, later=exchange))).id)

    def _with_same_reply(
        self, exchange: _StoredExchange, link: int, echo: tuple[tuple[str, ...], ...]
    ) -> list[_StoredExchange]:
        """The exchanges that sent these messages and got this reply. They are indexed by reply on first use."""
        for candidate in self._by_key.pop(link) or ():
            if self._open.get(candidate.id):
                # Some libraries leave the calls out of a history.
                self._add_candidate((link, hash(self._reply_identities(candidate) if echo else ())), candidate)
        return [one for one in self._still_open((link, hash(echo))) if not _in_different_sessions(one, exchange)]

    def _still_open(self, key: int | tuple[int, int]) -> list[_StoredExchange]:
        """The latest few exchanges under this key that no other has followed yet."""
        candidates, found = self._by_key.get(key) or [], list[_StoredExchange]()
        while candidates and len(found) < _MAX_COMPARED:
            if self._open.get((candidate := candidates.pop()).id):
                found.append(candidate)
        candidates += reversed(found)
        return found

    def _reply_identities(self, exchange: _StoredExchange) -> tuple[tuple[str, ...], ...]:
        return self._identities_in("reply" if exchange.depth >= 0 else "echo", exchange)

    def _echo_identities(self, exchange: _StoredExchange) -> tuple[tuple[str, ...], ...]:
        return self._identities_in("echo", exchange)

    def _identities_in(self, column: str, exchange: _StoredExchange) -> tuple[tuple[str, ...], ...]:
        (messages,) = self._store.peek(f"SELECT {column} FROM bodies WHERE id = ?", exchange.id)
        return tuple([fingerprint.identity for fingerprint in reply_fingerprints(loads(listed(messages)))])

    def _head(self, exchange: _StoredExchange) -> Json:
        return loads(listed(*self._store.peek("SELECT head FROM bodies WHERE id = ?", exchange.id)))

    def _body(self, exchange: _StoredExchange) -> _Body:
        head, echo, tail, reply = self._store.peek(
            "SELECT head, echo, tail, reply FROM bodies WHERE id = ?", exchange.id
        )
        before = loads(listed(head, echo))
        return _Body(before + loads(listed(tail)), len(before), loads(listed(reply)))

    # The other cases

    def _search(self, exchange: _StoredExchange) -> None:
        sent, end, _ = self._body(exchange)
        self._index_replies()
        if exchange.is_stored:
            parent, start = self._stored_parent(exchange, sent), end
        else:
            parent, start = self._parent(exchange, sent[:end])
        unlogged = start if exchange.is_stored else first_uncounted(self._store, sent[:end], start)
        if parent and parent.is_last and unlogged == start:
            self._open.pop(parent.exchange.id)
            instructions = [one for one in sent[: instructions_end(sent)] if one != _LOST_TURNS]
            self._link(exchange, parent.conversation, (), sent[start:end], instructions)
        elif exchange.is_stored:
            self._link(exchange, None, (), [*sent[:end], _LOST_TURNS])
        elif exchange.depth >= 0 or unlogged < end:
            self._link(exchange, None, sent[:unlogged], sent[unlogged:end])

    def _stored_parent(self, exchange: _StoredExchange, sent: list[Json]) -> _Parent | None:
        """Find the parent of a request whose history the provider keeps, by the reply that it names or answers."""
        fingerprints = [exchange.link] if exchange.link else []
        fingerprints += [hash(("call", one)) for one in result_ids(sent)[:1]]
        return next((parent for fingerprint in fingerprints for parent in self._authors(fingerprint, exchange)), None)

    def _parent(self, exchange: _StoredExchange, sent: list[Json]) -> tuple[_Parent | None, int]:
        """The exchange that wrote the latest of these replies which the log has, and where that reply ends."""
        for end, fingerprint in fingerprints_backwards(sent):
            authors = self._authors(hash(fingerprint.identity), exchange) if fingerprint.kind != "user" else []
            if fingerprint.is_unique and len(authors) == 1:
                return authors[0], end
            likely = authors[:1] if fingerprint.is_unique else []
            for parent in authors[:_MAX_COMPARED]:
                theirs = self._body(parent.exchange).until_reply
                likeness = _compare_histories(_since(fingerprint, sent[:end]), _since(fingerprint, theirs))
                if likeness == "same" and (
                    fingerprint.is_unique or not _in_different_sessions(parent.exchange, exchange)
                ):
                    return parent, end
                is_related = fingerprint.kind == "call" and _share_trace_or_session(parent.exchange, exchange)
                is_near = likeness == "rewritten" and not _in_different_sessions(parent.exchange, exchange)
                if (is_related and len(authors) == 1) or (is_near and (is_related or parent.is_last)):
                    likely.append(parent)
            if likely:
                return likely[0], end
        return None, 0

    def _authors(self, fingerprint: int, later: _StoredExchange) -> list[_Parent]:
        """The exchanges whose replies have this fingerprint, the likeliest to precede `later` first."""
        rows = self._store.query(
            """SELECT e.*, l.conversation, l.place = (SELECT max(place) FROM links WHERE conversation = l.conversation)
            FROM marks m JOIN links l USING (place) JOIN exchanges e ON e.id = l.exchange
            WHERE m.mark = ? ORDER BY m.start DESC, m.place DESC LIMIT ?""",
            fingerprint,
            _MAX_RANKED,
        )
        found = [_Parent(_StoredExchange._make(row[:-2]), *row[-2:]) for row in rows]
        found = [one for one in found if one.is_last or one.exchange.depth >= 0]
        return sorted(found, key=lambda one: (one.is_last, _nearness(one.exchange, later)), reverse=True)

    def _index_replies(self, *, with_tools: bool = False) -> None:
        """Index the replies of the exchanges that are linked so far. Many logs never need this."""
        rows = self._store.query(
            """SELECT l.place, e.start, e.name, iif(e.depth < 0, b.echo, b.reply), e.depth < 0 AND e.is_stored, e.link
            FROM links l JOIN exchanges e ON e.id = l.exchange JOIN bodies b USING (id) WHERE l.place > ?""",
            self._indexed,
        )
        for place, start, name, reply, stands_in, link in rows:
            fingerprints = {link if stands_in else name} - {0}
            for fingerprint in reply_fingerprints(loads(listed(reply))):
                fingerprints.add(hash(fingerprint.identity))
                if fingerprint.kind == "call":
                    fingerprints.add(hash(("tool", fingerprint.tool) if with_tools else ("call", fingerprint.text)))
            for number in fingerprints:
                self._store.insert("marks", (number, start, place))
        self._indexed = self._place

    def was_called(self, tool: str, since: float, until: float) -> bool:
        """Whether a reply of this time calls the tool."""
        if not self._has_tool_index:
            self._indexed, self._has_tool_index = 0, True
            self._index_replies(with_tools=True)
        sql = "SELECT 1 FROM marks WHERE mark = ? AND start BETWEEN ? AND ?"
        return bool(self._store.query(sql, hash(("tool", tool)), since, until).fetchone())


def first_uncounted(store: Store, messages: Sequence[Json], start: int = 0, seed: Json = None) -> int:
    """Mark the calls from `start` on as counted, and return the place after the last that already was.

    These are calls that no exchange wrote, but that several may repeat: examples, or what came before the log. A call
    whose id is not unique is the same only after the same history, and with the same `seed`.
    """
    if start == len(messages):
        return start
    uncounted, chain, asked = start, hash(seed), ""
    for end, fingerprint in reversed([*fingerprints_backwards(messages)]):
        chain, asked = hash((chain, fingerprint.identity)), fingerprint.text if fingerprint.kind == "user" else asked
        if fingerprint.kind == "call" and end > start:
            known = hash((fingerprint.identity, asked)) if fingerprint.is_unique else chain
            if not store.query("INSERT OR IGNORE INTO counted VALUES (?)", known).rowcount:
                uncounted = end
    return uncounted


def _share_trace_or_session(one: _StoredExchange, other: _StoredExchange) -> bool:
    return one.trace == other.trace or (0 != one.session == other.session)


def _in_different_sessions(one: _StoredExchange, other: _StoredExchange) -> bool:
    return one.session != other.session and 0 not in (one.session, other.session)


def _nearness(earlier: _StoredExchange, later: _StoredExchange) -> tuple[bool, bool, bool, float]:
    has_ended = earlier.end <= later.start
    return earlier.trace == later.trace, _share_trace_or_session(earlier, later), has_ended, earlier.start


def _since(fingerprint: Fingerprint, messages: Sequence[Json]) -> Iterator[Fingerprint]:
    """Yield this fingerprint and those before it, newest first."""
    is_found = False
    for _, one in fingerprints_backwards(messages):
        if is_found := is_found or one.identity == fingerprint.identity:
            yield one


def _compare_histories(
    ours: Iterator[Fingerprint], theirs: Iterator[Fingerprint]
) -> Literal["same", "rewritten", "different"]:
    """Compare two histories, as far back as both go.

    A host may add to a user's message for one request alone, or put a summary in place of the oldest turns.
    """
    agreed, has_call, is_rewritten = 0, False, False
    for one, other in zip(ours, theirs, strict=False):
        if one.identity == other.identity:
            if one.is_unique and agreed:
                return "same"
            agreed, has_call = agreed + 1, has_call or one.kind == "call"
        elif one.kind == "user" and (other.kind == "user" or next(ours, None) is None):
            is_rewritten = True
        else:
            return "different"
    if is_rewritten:
        return "rewritten" if has_call else "different"
    return "same" if has_call or agreed > 1 else "different"
