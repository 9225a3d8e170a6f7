"""Possible answers to an ask."""

from refraction.model.names import text_stems
from refraction.model.values import Json, canonical
from refraction.optimizer.candidates.offers import copies, offers
from refraction.optimizer.evidence.sources import Need
from refraction.optimizer.moves import Constant, Output
from refraction.optimizer.workspace import Workspace

_MOST = 5
_MOST_CHOICES = 20


def suggestions(space: Workspace, index: int, need: Need) -> list[Output | Constant]:
    """Best first. A value whose words the user's request holds comes before the rest."""
    schema = need.schema
    examples = schema.node.get("examples")
    values = [value for _, value in copies(space, index, need)]
    values += (*schema.defaults, *schema.choices, *(examples if isinstance(examples, list) else ()))
    distinct = {canonical(value): value for value in values if value is not None and schema.accepts(value)}
    asked = text_stems(space.flow.context.query or "")

    def mentioned(value: Json) -> bool:
        words = text_stems(str(value))
        return bool(words) and words <= asked

    constants = sorted(distinct.values(), key=lambda value: not mentioned(value))[:_MOST_CHOICES]
    outputs = [offer.output for offer in offers(space, index, need) if not offer.needs]
    return [*map(Constant, constants), *list(dict.fromkeys(outputs))[: max(0, _MOST - len(constants))]]
