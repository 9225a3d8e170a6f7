from contextlib import ExitStack

import pytest


@pytest.fixture
def in_conversation():
    """Puts a guard into one conversation, until the test ends."""
    with ExitStack() as stack:

        def enter(guard):
            stack.enter_context(guard.conversation("one"))
            return guard

        yield enter
