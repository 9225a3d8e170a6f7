import json

from typer.testing import CliRunner

from refraction.cli.app import app
from refraction.errors import CatalogError, OptionError


def show(*arguments, stdin=None):
    return CliRunner().invoke(app, ["catalog", "show", *map(str, arguments)], input=stdin)


def test_a_summary_of_several_sources():
    lines = show("builtin:library", "builtin:weather").output.splitlines()
    assert {"cancelLoan  [destructive]", "  - bookId: string, required", "  returns: undeclared"} < set(lines)
    assert lines[-2:] == ["mapping: createLoan.number -> getLoan(loanId)", "6 tools, 1 mapping, 0 warnings"]


def test_one_tool_in_full():
    output = show("builtin:library", "--tool", "getLoan").output
    assert "book.author: string" in output
    assert "searchBooks" not in output


def test_json_from_standard_input():
    report = json.loads(show("-", "--json", stdin='[{"name": "now"}, {"name": "bad", "parameters": 1}]').output)
    assert [(tool["name"], tool["input_schema"]) for tool in report["tools"]] == [("now", {"type": "object"})]
    assert "`bad`" in report["warnings"][0]


def test_catalog_text_stays_text(write):
    output = show(write("a.json", [{"name": "a\nb", "description": "[bold]x[/] \x1b[2J \u202e"}])).output
    assert "a\\nb" in output
    assert "[bold]x[/] \\x1b[2J \\u202e" in output


def test_mistakes_are_left_for_the_main_command_to_print():
    assert isinstance(show("absent.json").exception, CatalogError)
    error = show("builtin:library", "--tool", "get_loan").exception
    assert isinstance(error, OptionError)
    assert "getLoan" in str(error)
