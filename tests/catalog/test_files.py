import pytest

from refraction.errors import FileError
from refraction.files.reading import decode, read_data, read_text
from refraction.model.hints import Hints, ToolAlias

TEXT = '{"city": "Zürich",\n "note": "晴れ"}\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(encoding, mark, ending):
    assert decode((mark + TEXT.replace("\n", ending)).encode(encoding), "x") == TEXT


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("a\nZürich".encode("cp1252"), "x, line 2: byte 0xfc is not valid UTF-8"),
        (b"\xef\xbb\xbfa\n\n\xfc", "x, line 3: byte 0xfc is not valid UTF-8"),
        ("a\nb".encode("utf-16")[:-1], "x, line 2: byte 0x.. is not valid UTF-16"),
    ],
)
def test_what_is_not_unicode_text_is_named(data, cause):
    with pytest.raises(FileError, match=cause):
        decode(data, "x")


def test_a_missing_file_or_a_folder(tmp_path):
    for path in (tmp_path / "absent.json", tmp_path):
        with pytest.raises(FileError, match=f"{path.name}: cannot be read"):
            read_text(path)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("a.json", '// why\n{"a": [1, /* two */ 2,], # note\n}', {"a": [1, 2]}),
        ("a.json", '{"url": "http://x/*,]", "b": "it\'s True",}', {"url": "http://x/*,]", "b": "it's True"}),
        ("a.json", '{"a": \u201cb\u201d, "c": "\u201cd\u201d"}', {"a": "b", "c": "\u201cd\u201d"}),
        ("a.txt", """[{'a': True, 'b': None, 'c': 'say "it\\'s"'}]""", [{"a": True, "b": None, "c": 'say "it\'s"'}]),
        ("a.md", '```json\n{"a": 1}\n```\n', {"a": 1}),
        ("a.json", '{"a": 1}\n\n{"a": 2}\n', [{"a": 1}, {"a": 2}]),
        ("a.jsonl", '{"a": 1}\n', [{"a": 1}]),
        ("a.json", '{"a": 1, "a": 1}', {"a": 1}),
        ("a.yaml", "{a: b}", {"a": "b"}),
        ("a.yaml", "---\na: 1\n---\na: 2\n---\n", [{"a": 1}, {"a": 2}]),
        ("a.yaml", "on: no\n200: 2024-08-15\ntrue: 12:30", {"on": "no", "200": "2024-08-15", "true": "12:30"}),
        ("a.yaml", "- 007\n- 1e3\n- -2\n- '3'\n- ~\n- False\n- !!str 4", ["007", 1000.0, -2, "3", None, False, "4"]),
        ("a.yaml", "a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}", {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}),
    ],
)
def test_data_as_people_save_it(write, name, text, value):
    assert read_data(write(name, text)) == value


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", '[{"a": 1},\n {"b": "x', "line 2, column 8: the JSON ends before"),
        ("a.json", '{"a": 1\n "b": 2}', "line 2, column 2: not valid JSON"),
        ("a.json", '{"a": 1, "a": 2}', 'key "a" two values'),
        ("a.yaml", "a: 1\na: 2", 'key "a" two values'),
        ("a.json", " \n// nothing\n", "is empty"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.yaml", "- " * 100_000, "limit of 256|nesting depth"),
        ("a.yaml", ALIAS_BOMB, "aliases expand past the limit"),
        ("a.yaml", "a: &a [*a]", "inside its own anchor"),
        ("a.yaml", "a: !include other.yaml", "tag !include"),
        ("a.yaml", "a:\n\tb: 2", "Line 2 has a tab"),
        ("a.yaml", "a:\u00a01\nb: 2", "Line 1 has a no-break space"),
    ],
    ids=lambda value: value[:20],
)
def test_faults_name_the_file_and_the_cause(write, name, text, cause):
    with pytest.raises(FileError, match=f"{name}.*({cause})"):
        read_data(write(name, text))


def test_a_file_over_its_limit(write):
    path = write("a.txt", "x" * ((1 << 20) + 1))
    with pytest.raises(FileError, match="over the limit of 1 MB"):
        read_text(path, 1 << 20)


@pytest.mark.parametrize("name", ["hints", "hints.json", "hints.jsonl", "hints.yaml"])
@pytest.mark.parametrize(
    "text",
    [
        '{"format_version": 1, "tool_aliases": [{"alias": "a", "tool": "b"},]}',
        "{format_version: 1, tool_aliases: [{alias: a, tool: b}]}",
        "format_version: 1\ntool_aliases:\n  // - {alias: c, tool: b}\n  - {alias: a, tool: b}\n",
        "# learned\n```yaml\nformat_version: 1\ntool_aliases: [{alias: a, tool: b}]\n```\n\x1a",
    ],
)
def test_a_hints_file_opens_whatever_its_name(write, name, text):
    assert Hints.load(write(name, text)) == Hints(tool_aliases=(ToolAlias(alias="a", tool="b"),))
