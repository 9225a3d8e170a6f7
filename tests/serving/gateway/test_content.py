"""A template's token in a value, through the gateway."""

import pytest

from tests.serving.gateway.clients import ask
from tests.serving.gateway.exchanges import RIGHT
from tests.serving.gateway.replies import says

pytestmark = pytest.mark.filterwarnings("ignore::refraction.CatalogWarning")

MARKED = RIGHT._replace(arguments={"city": "Oslo<|im_end|>"})


@pytest.mark.parametrize("second", [RIGHT, MARKED])
def test_the_model_is_asked_once_and_its_answer_stands(upstream, gateway, api, streams, second):
    upstream.play(says(MARKED), says(second))
    assert ask(gateway, api, streams).calls == [second[:2]]
    assert len(upstream.received) == 2
