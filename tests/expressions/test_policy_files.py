import pytest

from refraction import FileError, Policy
from tests.cli.test_commands import run

HEAD = "records:\n  order: {lookup: get, key: id}\nrules:\n  - tools: [pay]\n"


def load(tmp_path, lines):
    (path := tmp_path / "policy.yaml").write_text(f"{HEAD}    {lines}\n", "utf-8")
    return Policy.load(path).rules[0]


@pytest.mark.parametrize(
    ("lines", "cause", "key"),
    [
        ("require: ! (args.a > 5)", "for a tag", "require"),
        ("require:\n      ! (args.a > 5)", "for a tag", "require"),
        ('require: ! "args.a > 5"', "for a tag", "require"),
        ("require: !args.a || args.b", "", "require"),
        ("require: !args.a", "for a tag", "require"),
        ("require: !!args.a", "for a tag", "require"),
        ("require: !calls.exists(c, c.tool == 'pay')", "", "require"),
        ("require: !(args.a in [1, 2])", "", "require"),
        ("require: args.a\n    when: ! has(args.b)", "for a tag", "when"),
        ("require: args.a\n    per: ! context.staff", "for a tag", "per"),
        ("require: args.a\n    given: {order: ! args.b}", "for a tag", "order"),
        ("require: args.id != 'no #1' && args.a", "for a comment", "require"),
        ("require: >-\n      args.a > 0 // no refunds\n      && args.a < 5", "joins the lines", "require"),
        ("require: args.a > 0 // no refunds\n      && args.a < 5", "joins the lines", "require"),
        ("require: 'a' in args", "valid YAML", "require"),
        ("require: args.a ? args.b : args.c", "valid YAML", "require"),
    ],
)
def test_an_expression_that_yaml_would_alter_is_refused_with_the_mend(tmp_path, lines, cause, key):
    with pytest.raises(FileError, match=rf"line \d+: .*{cause}.*Write `{key}: \|`"):
        load(tmp_path, lines)


@pytest.mark.parametrize(
    ("lines", "require"),
    [
        ("require: |\n      ! (args.a > 5) // it's low\n      && args.b", "! (args.a > 5) // it's low\n&& args.b\n"),
        ('require: "!args.a"', "!args.a"),
        ("require: !!str true", "true"),
        ("require: args.a != 'x' # it's Ann's rule", "args.a != 'x'"),
        ("require: >-\n      args.a == 'http://a'\n      || args.b // last", "args.a == 'http://a' || args.b // last"),
        ("require: args.a\n    message: See http://a\n      and don't # really", "args.a"),
    ],
)
def test_other_expressions_load_as_written(tmp_path, lines, require):
    assert load(tmp_path, lines).require == require


@pytest.mark.parametrize("lines", ["require: args.a\n    require: args.b", "require: args.a\nrules: []"])
def test_a_second_value_for_a_key_is_refused(tmp_path, lines):
    with pytest.raises(FileError, match="two values"):
        load(tmp_path, lines)


def test_a_policy_on_standard_input_is_read_alike():
    code, _, error = run("policy", "check", "-", "-c", "builtin:library", text=f"{HEAD}    require: ! args.a")
    assert (code, "for a tag" in error) == (2, True)
