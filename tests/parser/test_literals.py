import pytest

from refraction.parser import read_literal


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (' {"a": [1, 2.5, null]} ', {"a": [1, 2.5, None]}),
        ("{'a': (1,), 'b': (2), 3: None, 'c': True,}", {"a": [1], "b": 2, "3": None, "c": True}),
        ("[0x1f, 1_000, +2, .5, 1e3]", [31, 1000, 2, 0.5, 1000.0]),
        ("123456789012345678901234567890", 123456789012345678901234567890),
        ("0.10000000000000001", 0.1),
        (r"'it\'s \x41 \N{BULLET} \U0001F686 \ud83d\ude86'", "it's A \u2022 \U0001f686 \U0001f686"),
        (r"r'C:\new'", "C:\\new"),
        ('"""a "b"\nc"""', 'a "b"\nc'),
        ("{a: 1}", {"a": 1}),
        ("[1, // one\n 2]", [1, 2]),
    ],
)
def test_a_literal_with_one_reading(text, value):
    assert repr(read_literal(text)) == repr(value)


@pytest.mark.parametrize(
    "text",
    [
        *("", "word", "[word]", "{a: b}", "007", "1 2", "1, 2", "5 # five", "[1] x", "{}{}", "1 + 2", "[1}", "[1]]"),
        *("[1, 2", '"open', '{"a": 1, "a": 2}', "NaN", "[Infinity]", "1e999", "1e-999", "9007199254740993.0"),
        *(r'"\ud800"', r'"\d\n"', "f'{x}'", "__import__('os')", "1e99999999999999999999"),
        pytest.param("9" * 5000, id="long"),
        pytest.param("[" * 65 + "]" * 65, id="deep"),
        pytest.param("[" * 100_000, id="very deep"),
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match=r"\w"):
        read_literal(text)
