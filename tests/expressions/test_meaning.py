import dataclasses
import enum
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from refraction import Policy, refract
from refraction.model.expressions import as_data, compiled
from refraction.model.expressions.library import _environment
from refraction.model.expressions.values import UnevaluableError
from tests.history.shop import codes, says, tool, user

CAP = "sum(calls.filter(c, c.tool == 'pay' && !c.failed).map(c, c.args.amount)) + args.amount <= 500"


def value(text, **variables):
    """None if it cannot be evaluated."""
    try:
        return compiled(text, tuple(variables)).evaluate(as_data(variables))
    except UnevaluableError:
        return None


def paid(amount, count):
    return [{"tool": "pay", "args": {"amount": amount, "to": "x"}, "failed": False}] * count


@pytest.mark.parametrize(
    ("text", "a", "b", "expected"),
    [
        ("a + b <= 0.3", 0.1, 0.2, True),
        ("a + b > 0.3", 0.1, 0.2, False),
        ("sum(a) == 500.1 && a[0] * size(a) == b", [50.01] * 10, Decimal("500.10"), True),
        ("a * size(b) <= 19.5 && size(b) < 2.5 && size(b) in [2.0]", 9.75, [1, 2], True),
        ("a / b <= 0.5", 60, 100, False),
        ("a / b * b == a && int(a / b) == 66", 200, 3, True),
        ("a % 0.01 == 0 && -7 % b == -1", 19.99, 2, True),
        ("math.round(a * 100) == 101 && math.ceil(b) == 2", 1.005, 2, True),
        ("math.greatest(a, b, 1) == 2.5", Decimal("2.5"), 2, True),
        ("double(a) <= double(b)", "100.00", "90.00", False),
        ("a + 1 > a", 10**30, 0, True),
        ("a / b > 0", 1, 0, None),
        ("a <= 5 || a != 5", float("nan"), 0, None),
        ("a - b > 0", float("inf"), float("inf"), None),
        ("double(a) > 0", "1e999999", 0, None),
        ("a + 1 > 0", True, 0, None),
        ("sum(a) > 0", [1, "2"], 0, None),
        ("a <= b", "100.00", "90.00", None),
        ("a <= b", "Jan 5, 2031", "2031-02-01", None),
        ("a <= b", "2031-13-45", "2031-02-01", None),
        ("a != b", "true", True, None),
        ("!(a == b)", "5", 5, None),
        ("a != 'x'", 5, 0, None),
        ("a != b", 1, True, None),
        ("a != b", [{"x": "5"}], [{"x": 5}], None),
        ("!(a in b)", "5", [5, 6], None),
        ("!(a in b)", 5, {"5": 1}, None),
        ("a in b", 5, ["x", 5.0], True),
        ("a != null && a != b && !(a in [null]) && b == null && b != 'x'", 5, None, True),
        ("a < b", "2031-01-05", date(2031, 2, 1), True),
        ("a < b", "2031-01-05T10:00:00+02:00", datetime(2031, 1, 5, 9, tzinfo=UTC), True),
        ("a == b", "2031-01-05T11:00:00+02:00", datetime(2031, 1, 5, 9, tzinfo=UTC), True),
        ("a < b && '2031-01' < '2031-02'", "09:00", "17:30:00", True),
        ("a < b", "09:00", "2031-01-05", None),
        ("a >= b", "2031-01-05T10:00", "2031-01-05", True),
        ("a <= b", "2031-01-05T10:00", "2031-01-05", None),
        ("a < b", "2031-01-05 10:00", "2031-01-07T10:00Z", True),
        ("a < b || a != b", "2031-01-05T10:00", "2031-01-05T11:00Z", None),
        ("b - a <= duration('720h')", date(2031, 1, 1), "2031-01-31", True),
        ("a + b == '2031-01-03'", date(2031, 1, 1), timedelta(days=2), True),
        ("timestamp(a) == timestamp('2031-01-05T00:00:00Z') && a.getDayOfWeek() == 0", "2031-01-05", 0, True),
        ("a.getHours() == 9 && timestamp(a).getHours(b) == 11", "2031-01-05T10:00:00+01:00", "+02:00", True),
    ],
)
def test_a_comparison_is_right_or_cannot_be_evaluated(text, a, b, expected):
    assert value(text, a=a, b=b) is expected


STANDARD = """
s.startsWith('He') ; s.matches('^H.*o$') ; s.lowerAscii().split('l') ; s.substring(4 / 2) ; size(s) ; s + 'x'
s.indexOf('l', 3) ; '%s is %d or %.2f'.format([s, 3, 2.5]) ; ['a', 'b'].join('-') ; strings.quote(s) ; string(xs[0])
string(2.5) ; int('12') + int(2.9) ; uint(3) ; bool('true') ; size(bytes(s)) ; string(b'ab') ; -xs[1] ; dyn(1)
xs + [4] ; xs[3] ; xs[-1] ; m.a ; m['b'].c ; m.z ; has(m.z) ; has(m.b.c) ; 'a' in m ; m.map(k, k).size() ; s.x
xs.exists_one(x, x > 2) ; xs.map(x, x > 1, x * 2) ; xs.all(x, 6 / (x - 1) > 4) ; xs.exists(x, 1 / (x - 1) > 9)
m.z || true ; m.z && false ; m.z || false ; true || m.z ; m.a || false ; !m.a ; m.a ? 1 : 2 ; xs.filter(x, x.y)
m.?z.orValue(5) ; m.?b.c.orValue(5) ; m.?z.c.hasValue() ; xs[?7].or(xs[?0]).value() ; [?m.?z, ?m.?a] ; m.?z.value()
{?'k': m.?z, 'j': 1} ; {1: 'a'}[1] ; m.?a.optMap(v, v + 1).value() ; m.?b.optFlatMap(v, v.?z).hasValue()
optional.ofNonZeroValue('').hasValue() ; optional.of(1) == optional.of(1) ; has(m.?b.c) ; has(m.?z.c)
cel.bind(v, m.z, 1) ; cel.bind(v, m.z, v) ; cel.bind(v, 2, cel.bind(v, v + 1, v)) ; xs.map(x, xs.map(x, x)[0] + x)
type(s) == string ; type(xs) == list ; type(m.a) == int ; type(null) == null_type ; type(1.5) == double
type(duration('1s')) == google.protobuf.Duration ; duration('1h30m').getMinutes() ; string(duration('90s'))
math.least(xs) ; math.abs(-2) ; math.floor(2.5) ; math.sign(-3) ; math.bitAnd(6, 3) ; math.isNaN(1.0) ; math.sqrt(4)
int(timestamp('2031-01-05T10:00:00Z')) ; timestamp(86400).getDate() ; timestamp('2031-01-05T10:00:00Z').getMonth()
string(timestamp('2031-01-05T10:00:00Z') + duration('1h')) ; -9223372036854775807 ; 0 ; '' ; false < true
"""


@pytest.mark.parametrize("text", [one.strip() for line in STANDARD.strip().splitlines() for one in line.split(" ; ")])
def test_the_rest_of_cel_means_what_it_does_to_cels_own_evaluator(text):
    data = {"s": "Hello", "xs": [1, 2, 3], "m": {"a": 1, "b": {"c": 2}}}
    theirs = _environment(tuple(data)).compile(text).eval(data=data)
    assert value(text, **data) == (None if theirs.type().name() == "ERROR" else theirs.plain_value())


def test_a_cap_is_met_to_the_cent():
    rng = random.Random(0)
    for _ in range(200):
        cents = [rng.randrange(1, 2000) for _ in range(rng.randrange(25))]
        calls, left = [call for one in cents for call in paid(one / 100, 1)], 50_000 - sum(cents)
        assert [value(CAP, calls=calls, args={"amount": (left + over) / 100}) for over in (0, 1)] == [True, False]


def test_python_values_keep_their_meaning():
    class Tier(enum.StrEnum):
        GOLD = "gold"

    class Account(BaseModel):
        balance: Decimal
        opened: date

    @dataclasses.dataclass
    class Customer:
        accounts: tuple[Account, ...]
        tier: Tier
        itself: object = None

    customer = Customer((Account(balance=Decimal("100.10"), opened=date(2030, 1, 1)),), Tier.GOLD)
    require = "c.accounts[0].balance > 90 && c.accounts[0].opened < '2031-01-01' && c.tier == 'gold'"
    policy = Policy(rules=[{"tools": "use", "require": f"cel.bind(c, context.customer, {require})"}])
    call, catalog = says("use", order_id="A-1001"), [tool("use", order_id="string")]
    unasked = refract(call, catalog, policy=policy, context={"customer": customer}, messages=[user("Hi")])
    assert codes(unasked) == ["unseen-id"]
    assert refract(call, catalog, policy=policy, context={"customer": customer}).runnable
    customer.itself = [customer, customer]
    assert value(require, c=customer) is True


def test_a_key_comes_out_as_json():
    assert repr(value("[a + 1, b * 2, a + 0.5, a / 2]", a=4, b=Decimal("2.5"))) == "[5, 5, 4.5, 2]"


@pytest.mark.parametrize(
    "require", ["!has(args.tip) || args.tip < 5", "args.tip == null || args.tip < 5", "args.?tip.orValue(0) < 5"]
)
def test_an_optional_argument_sent_as_null_is_absent(require):
    catalog, policy = (
        [tool("pay", tip_={"type": ["number", "null"]})],
        Policy(rules=[{"tools": "pay", "require": require}]),
    )
    given = {}, {"tip": None}, {"tip": 1}, {"tip": 9}
    assert [refract(says("pay", **one), catalog, policy=policy).runnable for one in given] == [True, True, True, False]


def test_a_rule_that_cannot_be_evaluated_tells_neither_its_message_nor_a_value():
    policy = Policy(rules=[{"tools": "pay", "require": "args.amount <= context.limit", "message": "Too much."}])
    result = refract(says("pay", amount=5), [tool("pay", amount="number")], policy=policy, context={"limit": "731"})
    assert codes(result) == ["unevaluable-rule"]
    assert result.issues[0].message == "The policy's rule 1 cannot be evaluated (cannot order number and text)."


def test_a_limit_is_evaluable_over_many_calls():
    cap = compiled(CAP, ("args", "calls"))
    assert [cap.evaluate({"calls": paid(0.004, 100_000), "args": {"amount": one}}) for one in (100, 100.01)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    "text",
    [
        "args.xs.all(x, !calls.exists(c, c.args.to == x)) || true",
        "args.xs.all(x, x in args.xs)",
        "args.xs.all(x, args.xs == args.xs)",
        "args.xs.all(x, !args.text.contains(x))",
    ],
)
def test_arguments_cannot_multiply_the_work(text):
    variables = {"calls": paid(1, 1000), "args": {"xs": ["y"] * 9000, "text": "x" * 1_000_000}}
    with pytest.raises(UnevaluableError, match="budget"):
        compiled(text, ("args", "calls")).evaluate(variables)


@pytest.mark.parametrize("text", ["size(args) * 1.5 < nothing", "size(args) * 1.5 < 2 && 1 == 'a'", "args.x.frob()"])
def test_mixed_numbers_hide_no_other_fault(text):
    with pytest.raises(ValueError, match=r"undeclared|overload"):
        compiled(text, ("args",))
