import random

import pytest

from refraction.model.expressions.values import UnevaluableError
from refraction.model.rules import Rule


def rule(require, **more):
    return Rule(tools="pay", require=require, **more)


@pytest.mark.parametrize(
    ("require", "tools", "arguments"),
    [
        ("args.x < 5", "", ""),
        ("sum(calls.filter(c, c.tool == 'a' && !c.failed).map(c, c.args.x)) + args.y <= 5", "a", "x"),
        ("!calls.exists(c, c.args['x'] == args.x && c.tool in ['a', 'b'])", "ab", "x"),
        ("calls.all(c, c.tool != 'a' || has(c.args.x) || 'y' in c.args)", "a", "xy"),
        ("calls.exists_one(c, 'a' == c.tool || c.tool == 'b')", "ab", ""),
        ("calls.filter(c, !c.failed).filter(d, d.tool == 'a').size() < 3", "a", ""),
        ("cel.bind(paid, calls.filter(c, c.tool == 'a'), paid.all(p, p.args.?x.orValue(0) < size(paid)))", "a", "x"),
        ("sum(calls.map(c, c.tool == 'a', c.args.x)) < 5", "a", "x"),
        ("args.xs.all(calls, calls > 0)", "", ""),
        ("size(calls) < 5", None, ""),
        ("calls[0].tool == 'a'", None, None),
        ("calls.exists(c, c.tool == 'a' || c.failed)", None, ""),
        ("calls.exists(c, c.tool != 'a')", None, ""),
        ("calls.all(c, c.tool == 'a')", None, ""),
        ("calls.exists(c, c.tool == args.x)", None, ""),
        ("calls.exists(c, args.xs.exists(c, c.tool == 'a'))", None, ""),
        ("calls.exists(c, calls.exists(d, c.tool == 'a'))", None, ""),
        ("calls.filter(c, c.args.x > 1).exists(c, c.tool == 'a')", None, "x"),
        ("calls.exists(c, c.tool == 'a' && c.args == args)", "a", None),
        ("calls.exists(c, c.tool == 'a' && c.args[args.x] == 1)", "a", None),
        ("calls.exists(c, c.tool == 'a' && [c][0].args.x == 1)", "a", None),
        ("calls.filter(c, c.tool == 'a')[0].args.x == 1", "a", None),
    ],
)
def test_what_a_rule_reads_of_the_past(require, tools, arguments):
    found = rule(require)
    assert (found.past_tools, found.past_arguments) == tuple(
        None if names is None else frozenset(names) for names in (tools, arguments)
    )


def test_every_part_of_a_rule_counts():
    found = rule(
        "calls.exists(c, c.tool == 'a')",
        when="calls.exists(c, c.tool == 'b')",
        given={"order": "calls.filter(c, c.tool == 'c').map(c, c.args.x)[0]"},
    )
    assert (found.past_tools, found.past_arguments) == ({"a", "b", "c"}, {"x"})


def test_only_the_entries_of_calls_have_tools_and_only_args_has_parameters():
    found = rule("args.tool == 'saw' && calls[0].tool != 'a' && has(args.x) && context.xs.all(args, args.y) // args.z")
    assert (found.compared_tools, found.parameters) == (("a",), {"tool": False, "x": True})


def random_test(rng, names, depth):
    c, tool, key = rng.choice(names[-2:]), repr(rng.choice("abc")), rng.choice("xyz")
    if depth and rng.random() < 0.65:
        left, right = (random_test(rng, names, depth - 1) for _ in range(2))
        forms = [f"({left} && {right})", f"({left} || {right})", f"!({left})", f"({left} ? {right} : {c}.failed)"]
        forms += [f"({c}.tool == {tool} && {left})", f"({left} || {c}.tool != {tool})"]
        return rng.choice([*forms, random_verdict(rng, names, depth - 1)])
    about_tools = [f"{c}.tool == {tool}", f"{tool} != {c}.tool", f"{c}.tool in [{tool}, 'b']"]
    others = [f"{c}.failed", f"{c}.args.{key} > 1", f"has({c}.args.{key})", f"'{key}' in {c}.args"]
    others += [f"size({c}.args) > 1", f"{c}.args.?{key}.orValue(0) == 1", f"[{c}][0].args.{key} == 2"]
    return rng.choice(about_tools * 3 + others)


def random_list(rng, names, depth):
    source = "calls"
    for _ in range(rng.randrange(3)):
        c = rng.choice("cd")
        source += f".filter({c}, {random_test(rng, [*names, c], depth)})"
    return source


def random_verdict(rng, names, depth):
    c, source = rng.choice("cd"), random_list(rng, names, depth)
    test = random_test(rng, [*names, c], depth)
    return rng.choice(
        [
            *(f"{source}.{macro}({c}, {test})" for macro in ("all", "exists", "exists_one")),
            f"size({source}) < 2",
            f"{source}[0].failed",
            f"sum({source}.map({c}, {test}, {c}.args.x)) < 3",
            f"cel.bind(some, {source}, some.exists({c}, {test}))",
            f"cel.bind(calls, {source}, calls.all({c}, {test}))",
        ]
    )


def verdict(found, calls):
    try:
        return found.expression(found.require).evaluate({"calls": calls})
    except UnevaluableError:
        return None


def test_leaving_out_what_a_rule_does_not_read_never_changes_its_verdict():
    rng, narrowed = random.Random(0), 0
    for _ in range(600):
        found = rule(random_verdict(rng, [], rng.randrange(3)))
        tools, arguments = found.past_tools, found.past_arguments
        narrowed += tools is not None
        for _ in range(12):
            calls = [
                {
                    "tool": rng.choice("abcd"),
                    "args": {key: rng.randrange(3) for key in "xyz" if rng.random() < 0.8},
                    "failed": rng.random() < 0.3,
                }
                for _ in range(rng.randrange(6))
            ]
            kept = [
                call
                | {"args": {key: one for key, one in call["args"].items() if arguments is None or key in arguments}}
                for call in calls
                if tools is None or call["tool"] in tools
            ]
            assert verdict(found, kept) == verdict(found, calls), (found.require, calls)
    assert narrowed > 150
