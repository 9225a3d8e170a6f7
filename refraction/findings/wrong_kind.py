"""A real id of the wrong kind of thing, such as a stay's where a guest's is wanted."""

import re
from typing import ClassVar

from refraction.catalog import Tool
from refraction.findings import Finding, ValueFinder, about
from refraction.gate.harm import may_act
from refraction.history.fields import Field
from refraction.history.identifiers import Value
from refraction.history.origins import Place, describe_place
from refraction.model.lazy import cached_property, lazy_pattern
from refraction.model.names import segments, stems
from refraction.model.values import show_path, show_value

_TAG = lazy_pattern(r"[A-Za-z]{1,8}[_-]|[A-Za-z]{1,4}(?=\d+\Z)")
"""What many ids open with to tell their kind: `cus_`, `INV`."""
_LABELS = frozenset({"number", "no", "code", "name", "title"})
"""What people know a record by, beside its id."""
_AFTER_LABEL = lazy_pattern(rf"(?:{'|'.join(sorted(_LABELS))})\W{{0,2}}[:=]\W{{0,3}}\Z", re.IGNORECASE)
_AFTER_ID = lazy_pattern(r"(?:[a-z]I[dD]|_id)\W{0,2}[:=]\W{0,3}\Z")
_KEY_ROOM = 12
_MAX_PLACES = 5


class WrongKind(ValueFinder):
    """Finds a real id of the wrong kind.

    A read with the wrong id only fails, and ids of one kind go by many roles, so a read only gets a warning.
    """

    codes: ClassVar = {
        "wrong-kind-id": "The id stood only under another kind's key, in a record that has the wanted kind too. That "
        "one is in `expected`, and is never put in. A call that only reads gets a warning."
    }

    def finding(self, one: Value, tool: Tool, index: int) -> Finding | None:
        *kind, last = stems(one.name) or ("",)
        if last != "id" or not kind or " or " in one.described or not self._may_differ(one, kind[-1]):
            return None
        places = [place for place in self._tracer.places(one.value) if place.kind != "shown" and not place.is_echo]
        if not places or any(place.kind != "field" or not place.field or place.field.is_key for place in places):
            return None
        rivals = [self._rival(place, kind[-1], index) for place in places[-_MAX_PLACES:]]
        if not all(rivals) or (right := rivals[-1]) is None:
            return None
        fact = f"{about(one)}, which is {describe_place(places[-1])}."
        advice = f"{show_path(right.key)} there is {show_value(right.text)}, which may be the one that you want."
        blocks = may_act(tool, self._flow.policy)
        return Finding("wrong-kind-id", fact, advice, blocks, one.path, one.value, right.text, is_doubt=True)

    def _may_differ(self, one: Value, kind: str) -> bool:
        """Whether it is worth reading any fields: most ids stand after their own key, or far from the wanted kind's."""
        copy = self._tracer.copy_of(str(one.value))
        if copy is None:
            return False
        text, at = copy
        before = text[max(at - len(one.name) - _KEY_ROOM, 0) : at]
        if one.name.removesuffix("s") in before:
            return False
        if _AFTER_LABEL.search(before) or _AFTER_ID.search(before):
            return True
        if (text, kind) not in self._has_kind:
            self._has_kind[text, kind] = bool(re.search(rf"{re.escape(kind)}[_-]?id", text, re.IGNORECASE))
        return self._has_kind[text, kind]

    @cached_property
    def _has_kind(self) -> dict[tuple[str, str], bool]:
        return {}

    def _rival(self, place: Place, kind: str, index: int) -> Field | None:
        """The field of the wanted kind that stands with the value, if the value is of another."""
        field = place.field
        if field is None or not (words := stems(field.name)):
            return None
        if words[-1] not in _LABELS and (words[-1] != "id" or kind in words or _kind_of(field, place) == kind):
            return None
        near = [other for other in place.source.fields if not other.is_key and _is_related(other, field)]
        if words[-1] in _LABELS:
            is_own = words[:-1] in ((), (kind,)) and _kind_of(field, place) == kind
            ids = (other for other in near if other.key[:-1] == field.key[:-1])
            return (
                next((other for other in ids if stems(other.name) in (("id",), (kind, "id"))), None) if is_own else None
            )
        own = _kind_of(field, place)
        right = next((it for it in near if stems(it.name)[-1:] == ("id",) and _kind_of(it, place) == kind), None)
        if right is None:
            return None
        tags = [found[0] if (found := _TAG.match(it.text)) else "" for it in (field, right)]
        if any(tags):
            return right if tags[0] != tags[1] else None
        # A manager's id is an employee's. A thing of its own has a tool that looks it up.
        is_related = any(stems(name)[-2:] == (own, "id") and value != right.text for name, value in self._given(index))
        return right if self._is_looked_up(own) and not is_related else None

    def _given(self, index: int) -> list[tuple[str, str]]:
        return [(name, str(value)) for name, value in self._flow.steps[index].arguments.items()]

    def _is_looked_up(self, kind: str) -> bool:
        return any(kind in stems(tool.name) and not may_act(tool, self._flow.policy) for tool in self._flow.catalog)


def _kind_of(field: Field, place: Place) -> str:
    """Return a field's kind: by its key, or for a bare `id` by the key above its record or by the tool that gave it."""
    above = [key for key in field.key[:-1] if isinstance(key, str)]
    tool = segments(place.call.tool)[-1] if place.call else ""
    return next((words[-1] for words in (stems(field.name)[:-1], stems("".join(above[-1:])), stems(tool)) if words), "")


def _is_related(first: Field, second: Field) -> bool:
    """Whether they are of one record, or one's record holds the other's."""
    return all(a == b for a, b in zip(first.key[:-1], second.key[:-1], strict=False))
