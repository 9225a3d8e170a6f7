"""Traces a value to the messages and results that gave it."""

from collections.abc import Iterator

from refraction.conversation.calls import PastCall
from refraction.conversation.history import History, own_words
from refraction.conversation.result_fields import Field, fields_in
from refraction.conversation.results import Returned
from refraction.conversation.spelling import is_in, plain, squeezed
from refraction.messages.conversations import Reply
from refraction.messages.events import Prompt
from refraction.model.lazy import cached_property
from refraction.model.origins import Kind, Origin
from refraction.model.values import Path, as_json


class Source:
    """A prompt, a reply that the user answered, or a result. It is read no further than a value needs."""

    def __init__(
        self, kind: Kind, turn: int | None, said: str | Reply | Returned, call: PastCall | None = None
    ) -> None:
        self.kind, self.turn, self.call = kind, turn, call
        self.result = said if isinstance(said, Returned) else None
        self._said = said

    @cached_property
    def text(self) -> str:
        return self._said if isinstance(self._said, str) else self._said.text

    @cached_property
    def plain(self) -> str:
        return plain(self.text)

    @cached_property
    def squeezed(self) -> bytes:
        return squeezed(self.plain)

    @cached_property
    def fields(self) -> list[Field]:
        return fields_in(self.result.value) if self.result else []

    def origin(self, kind: Kind, key: Path = ()) -> Origin:
        tool, call = (self.call.tool, self.call.id) if self.call else (None, None)
        return Origin(kind, self.turn, tool, call, key)

    def origins(self, value: str, letters: bytes) -> Iterator[Origin]:
        """`value` is `plain`, and `letters` are what `squeezed` leaves of it."""
        if letters not in self.squeezed and not self._is_folded(letters):
            return
        if self.result is None:
            yield from [self.origin(self.kind)] if is_in(value, self.plain) else ()
            return
        is_found = False
        for field, text, own in self._plain_fields:
            if letters in own and is_in(value, text):
                is_found = True
                is_whole = own == letters and (value.isascii() or len(text) <= len(value) + 2)
                yield self.origin("field" if is_whole else "text", field.key)
        if not is_found and is_in(value, self.plain):
            yield self.origin("text")

    def _is_folded(self, letters: bytes) -> bool:
        """YAML's escapes, such as `\\x40`, may hide a value from a search of the text."""
        return "\\x" in self.text and any(letters in own for _, _, own in self._plain_fields)

    @cached_property
    def _plain_fields(self) -> list[tuple[Field, str, bytes]]:
        return [(field, text := plain(field.text), squeezed(text)) for field in self.fields]


class Tracer:
    """Get a history's own from `tracer_of`."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._found: dict[str, list[Origin]] = {}

    @cached_property
    def sources(self) -> list[Source]:
        """Oldest first. Refraction's own feedback only quotes the model, and is none."""
        history, sources, turn = self._history, [], 0
        calls = {id(call.returned): call for call in history.calls}
        unanswered: list[Source] = []
        for event in history.events:
            if type(event) is Reply:
                unanswered.append(Source("shown", turn, event))
                turn += 1
            elif type(event) is Returned and not event.is_refusal:
                sources.append(Source("field", turn, event, calls.get(id(event))))
            elif type(event) is Prompt and (words := own_words(event)):
                if event.role == "user":
                    sources, unanswered = sources + unanswered, []
                sources.append(Source("user" if event.role == "user" else "system", turn, words))
        kept = (call for call in history.known if not call.was_blocked)
        return sources + [Source("field", None, call.returned, call) for call in kept if call.returned]

    def origins(self, value: str) -> list[Origin]:
        """Oldest first. A result that only gives back what the model sent is no source of it."""
        if value not in self._found:
            self._found[value] = [*self._traced(plain(value).strip())]
        return self._found[value]

    def _traced(self, value: str) -> Iterator[Origin]:
        letters = squeezed(value)
        for source in self.sources if any(map(str.isalnum, value)) else ():
            found = [*source.origins(value, letters)]
            if found and not (source.call and has_sent(source.call, value)):
                yield from found


def tracer_of(history: History) -> Tracer:
    tracer: Tracer = vars(history).setdefault("_tracer", Tracer(history))
    return tracer


def has_sent(call: PastCall, value: str) -> bool:
    """Whether a `plain` value stands anywhere in the call's arguments."""
    return is_in(value, plain(as_json(call.written)))
