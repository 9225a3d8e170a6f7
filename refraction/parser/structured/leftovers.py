"""The parts of a message that no provider's form explains, searched for the calls that would otherwise be lost."""

from itertools import islice

from refraction.messages.events import Extra
from refraction.messages.parts import NAME_KEYS
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import excerpt, unreadable
from refraction.parser.structured.reply import SortedReply
from refraction.parser.values.plain import Copier

_LOST = "the reply holds a call to {} outside its tool calls, so none was run: send them all as tool calls"


def hold_for_lost_calls(reply: SortedReply, drafts: list[Draft], reading: Reading) -> None:
    """Reject the reply if it holds a call besides those that were read."""
    texts = [text.text for text in reply.texts]
    unknown = [node for extra in reply.extras if extra.is_block or not drafts for node in _places(extra)]
    has_native = any(draft.place.form for draft in drafts)
    if not unknown and not (has_native and texts):
        return
    from refraction.parser.structured.unknown_forms import Search
    from refraction.parser.text.reply import read_content, tagged_calls  # late, since its patterns are slow to compile

    search = Search(reading)
    lost = [*islice((draft for node in unknown for draft in search.calls(node)), reading.limits.steps)]
    if has_native:
        lost += (draft for text in texts for draft in tagged_calls(text, reading))
    elif not drafts and not reply.has_opaque_calls and not any(map(str.strip, texts)):
        lost += (draft for text in search.texts if not text.isidentifier() for draft in read_content(text, reading))
    if name := _first_unread(lost, drafts, reading):
        reading.faults.append(unreadable(_LOST.format(excerpt(name, 80))))


def _places(extra: Extra) -> list[object]:
    """A message may itself be the call, or hold it under any key."""
    if extra.is_block or any(key in extra.node for key in NAME_KEYS):
        return [extra.node]
    return [{key: value} for key, value in extra.node.items()]


def _first_unread(lost: list[Draft], read: list[Draft], reading: Reading) -> str | None:
    """A broken copy of a call that was read is only its remnant."""
    copier, near = Copier(reading.limits), reading.lookup.near
    known = {(near(key[0]) or key[0], key[1]) for draft in read if lost and (key := draft.identity(copier))}
    called = {near(draft.name) for draft in read if lost}
    broken = {near(draft.name) for draft in read if draft.fault}
    for draft in lost:
        key, tool = draft.identity(copier), near(draft.name)
        is_copy = (tool or key[0], key[1]) in known or tool in broken if key else tool in called or (read and not tool)
        if not is_copy:
            return draft.name or "a tool"
    return None
