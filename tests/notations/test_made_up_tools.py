"""A plan is a plan though none of its tools exists."""

import json

import pytest

from refraction import refract
from tests.notations.studio import STUDIO

GIVEN = {"key": "C minor"}
OBJECTS = {
    "TaskBench": {"task_steps": ["Step 1: hum it"], "task_nodes": [{"task": "Hum a Tune", "arguments": ["a.wav"]}]},
    "TaskBench with no values": {"task_nodes": [{"task": "Hum-a-Tune", "arguments": []}], "task_links": []},
    "HuggingGPT": [{"task": "hum-tune", "id": 0, "dep": [-1], "args": GIVEN}],
    "ids": {"steps": [{"id": "s1", "tool": "Hum", "args": GIVEN}]},
    "parameters": {"workflow": [{"tool_id": "hum_tune", "parameters": GIVEN}]},
    "keyed by id": {"flow": {"first": {"tool": "hum_tune", "args": GIVEN}}},
    "stages": {"stages": [[{"id": "a1", "tool": "hum_tune", "args": GIVEN}]]},
    "TypeChat": {"@steps": [{"@func": "humTune", "@args": ["C minor"]}]},
    "Airflow": {"tasks": [{"task_id": "a", "python_callable": "hum_tune", "op_kwargs": GIVEN}]},
    "n8n": {"nodes": [{"name": "Hum", "type": "hum_tune", "parameters": {"singer_id": "S-1"}}], "connections": {}},
    "Dify": {"nodes": [{"id": "17", "data": {"type": "tool", "tool_name": "hum_tune", "tool_parameters": GIVEN}}]},
    "texts": {"plan": ['1. hum_tune(key="C minor")']},
    "after a heading": [{"step": "First", "tool": None}, {"step": "Hum it", "tool": "hum_tune", "param": GIVEN}],
}
TEXTS = {
    **{name: json.dumps(plan) for name, plan in OBJECTS.items()},
    "ReWOO": "#E1 = Hum[C minor]",
    "squares": "1. hum_tune[C minor]",
    "Semantic Kernel": '<plan><function.Hum key="C minor" /></plan>',
    "elements": "<steps><step><tool>hum_tune</tool><args><key>C minor</key></args></step></steps>",
}


@pytest.mark.parametrize("name", TEXTS)
def test_the_model_is_told_that_its_only_tool_does_not_exist(name):
    for source in (TEXTS[name], {"role": "assistant", "content": TEXTS[name]}, OBJECTS.get(name, TEXTS[name])):
        result = refract(source, STUDIO)
        assert (result.runnable, len(result.calls)) == (False, 1)
        assert "unknown-tool" in [issue.code for issue in result.issues]


def test_a_message_may_show_a_workflow_for_other_tools():
    content = f"This is the file you asked for:\n```json\n{TEXTS['Airflow']}\n```"
    assert refract({"role": "assistant", "content": content}, STUDIO).calls == []
