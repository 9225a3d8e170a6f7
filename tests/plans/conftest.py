from collections.abc import Callable
from typing import Any

import pytest

from refraction import Catalog, Result, check
from refraction.model.edits import replay


def _tool(name: str, takes: str = "", gives: str = "", *, optional: str = "", read_only: bool | None = None) -> Any:
    def schema(names: str) -> dict[str, Any]:
        return {"type": "object", "properties": {name: {"type": "string"} for name in names.split()}}

    spec = {"name": name, "inputSchema": schema(f"{takes} {optional}") | {"required": takes.split()}}
    spec |= {"outputSchema": schema(gives)} if gives else {}
    return spec | ({} if read_only is None else {"annotations": {"readOnlyHint": read_only, "destructiveHint": False}})


@pytest.fixture(scope="session")
def tool() -> Callable[..., Any]:
    """An MCP tool, from the names of what it takes and gives."""
    return _tool


@pytest.fixture(scope="session")
def travel() -> Catalog:
    return Catalog.load("builtin:travel")


@pytest.fixture(scope="session")
def shop() -> Catalog:
    return Catalog.load(
        [
            _tool("log_in", "user", "session_name"),
            _tool("pay", "amount", "receipt_id"),
            _tool("find_item", "query", "item_id", optional="colour", read_only=True),
            _tool("get_price", "item_id", "price", optional="currency", read_only=True),
            _tool("get_balance", "", "balance", read_only=True),
            _tool("add_to_cart", "item_id quantity", "cart_id", read_only=False),
            _tool("get_ticket", "", "ticket_number"),
        ]
    )


@pytest.fixture(scope="session")
def accept() -> Callable[..., Result]:
    """Says yes to every confirm, and answers each ask with the given value or its own id."""

    def accept(result: Result, **values: Any) -> Result:
        return result.answer({q.id: q.kind == "confirm" or values.get(q.id, q.id) for q in result.questions})

    return accept


@pytest.fixture(scope="session")
def assert_sound() -> Callable[..., None]:
    def assert_sound(result: Result, catalog: Catalog, **setting: Any) -> None:
        replayed = replay(result.parsed, result.edits)
        assert [(number, step.model_dump()) for number, step in replayed.items()] == [
            (call.step, call.model_dump(exclude={"status", "step"})) for call in result.calls
        ]
        assert result.cost == sum(edit.cost for edit in result.edits)
        asks = [question.id for question in result.questions if question.kind == "ask"]
        assert len(set(asks)) == len(asks)
        if result.runnable:
            calls = [step.model_dump() for step in replayed.values()]
            assert not result.questions
            assert [issue for issue in check(calls, catalog, **setting) if issue.severity == "error"] == []

    return assert_sound
