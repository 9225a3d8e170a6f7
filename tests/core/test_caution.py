"""Repairs that would be sound, and wrong. Each stands beside a like one that must still run."""

import pytest

from refraction import Catalog, OptionError, Policy, ToolPolicy, check, compress, refract
from tests.core.world import FLAG, REAL, TEXT, WHOLE, many, one, record, tool

PERSON = record(member_id=TEXT, email=TEXT, mentor_id=TEXT, balance=REAL)
CLUB = Catalog.load(
    [
        tool("find_member", record(["name"], name=TEXT), PERSON, readOnlyHint=True),
        tool("get_profile", record(["email"], email=TEXT), readOnlyHint=True),
        tool("mail_member", record(["email"], email=TEXT, cc=many(TEXT), dry_run=FLAG)),
        tool("remove_member", record(["member_id"], member_id=TEXT)),
        tool("send_money", record(["member_id", "amount_cents"], member_id=TEXT, amount_cents=WHOLE)),
        tool("read_page", record(["path"], path=TEXT), record(content=TEXT, path=TEXT), readOnlyHint=True),
        tool("write_page", record(["path", "content"], path=TEXT, content=TEXT)),
        tool("post_notice", record(["body"], body=TEXT)),
        tool("list_fees", record(**{"due[gte]": WHOLE, "paid<": TEXT, "state": TEXT, "case_sensitive": FLAG})),
        tool("merge_pull_request", record(["number"], number=WHOLE)),
        tool("club_open_gate", record()),
        tool("club_add_guest", record(["name"], name=TEXT)),
        tool("disarm_alarm", record()),
        tool("set_timer", record(["seconds"], seconds=WHOLE)),
        tool("order", record(["items"], items=many(record(["sku"], sku=TEXT, qty=WHOLE)))),
        tool("copy_local_to_remote", record(["path"], path=TEXT)),
        tool("buy_drinks", record(["quantity"], quantity=WHOLE)),
        tool("close_club", record(), destructiveHint=True),
        tool("create_club_event", record()),
        tool("create_admin_account", record()),
        tool("get_fee_details", record(fee_id=TEXT, timezone=TEXT, days=WHOLE)),
        tool("find_route", record(["origin", "destination"], origin=TEXT, destination=TEXT), readOnlyHint=True),
    ]
)
ANA = 'var1 = find_member(name="Ana")'
PAGE = 'var1 = read_page(path="a")'


@pytest.mark.parametrize(
    ("held", "runs"),
    [
        # A key about something else
        ([ANA, 'mail_member(email="$var1.guardian_email$")'], [ANA, 'mail_member(email="$var1.member_email$")']),
        ([ANA, 'get_profile(email="$var1.mentor_email$")'], [ANA, 'get_profile(email="$var1.the_email$")']),
        ([ANA, 'remove_member(member_id="$var1.boss_id$")'], [ANA, 'remove_member(member_id="$var1.membr_id$")']),
        ([PAGE, 'post_notice(body="At $var1.closed_at$")'], [PAGE, 'post_notice(body="See $var1.contents$")']),
        # A label for someone else
        (
            ['ana = find_member(name="Ana")', 'mail_member(email="$bob.email$")'],
            ['ana = find_member(name="Ana")', 'mail_member(email="$Ana.email$")'],
        ),
        (
            ['member_a = find_member(name="Ana")', 'mail_member(email="$member_b.email$")'],
            ['member_a = find_member(name="Ana")', 'get_profile(email="$memberA.email$")'],
        ),
        ([ANA, 'remove_member(member_id="$spammer.member_id$")'], [ANA, 'mail_member(email="$member.email$")']),
        # An argument with a meaning of its own
        ('write_page(path="a", encoding="utf-8")', 'post_notice(data="utf-8")'),
        ('write_page(path="a", content_path="b")', 'write_page(path="a", page_content="b")'),
        ('mail_member(reply_email="a@b.c")', 'mail_member(member_email="a@b.c")'),
        ('send_money(member_id="m", amount=20)', "set_timer(secnods=5)"),
        # An opposite that is one letter, a sign or a prefix away
        ('mail_member(email="a@b.c", bcc=["x"])', 'mail_member(email="a@b.c", CC=["x"])'),
        ('mail_member(email="a@b.c", run=true)', 'mail_member(email="a@b.c", dryRun=true)'),
        (one("list_fees", **{"due[lte]": 1}), one("list_fees", due_gte=1)),
        (one("list_fees", **{"paid>": "May"}), one("list_fees", **{"Paid<": "May"})),
        ("list_fees(case_insensitive=true)", "list_fees(case_sensitve=true)"),
        ('list_fees(exclude={"state": "due"})', 'list_fees(options={"state": "due"})'),
        # A question, or a name with no verb
        ("can_merge_pull_request(number=3)", "merge_the_pull_request(number=3)"),
        ("pull_request(number=3)", 'club_guest_add(name="Ana")'),
        ("alarm()", "disarm_alarms()"),
        # A name that goes the other way, is about something else, or lists
        ('copy_remote_to_local(path="a")', 'local_to_remote_copy(path="a")'),
        ('remove_member_data(member_id="m")', "get_fee_info()"),
        ('list_pages(path="a")', 'fetch_page(path="a")'),
        ("staging.close_club()", "functions.close_club()"),
        ("create_account()", "club_event_create()"),
        ("create_old_club_event()", "create_a_club_event()"),
        # Another thing's identifier or measure
        ('send_money(club_id="c", amount_cents=5)', 'send_money(target_member_id="c", amount_cents=5)'),
        ("merge_pull_request(issue_number=3)", "merge_pull_request(request_number=3)"),
        ("buy_drinks(price=3)", "buy_drinks(drink_quantity=3)"),
        ('get_fee_details(member_id="m")', 'get_fee_details(id="f", time_zone="UTC")'),
        # Two references that would become one
        ([ANA, 'post_notice(body="$var1.balance$ - $var5.balance$")'], [ANA, 'post_notice(body="$var5.balance$")']),
        (
            [ANA, 'mail_member(email="$var1.email$")', 'mail_member(email="$var5.email$")'],
            [ANA, 'get_profile(email="$var1.email$")', 'mail_member(email="$var5.email$")'],
        ),
        # A made-up parent of the key
        ([ANA, 'get_profile(email="$var1.mentor.email$")'], [ANA, 'get_profile(email="$var1.member.email$")']),
        # A value supplied to a call that pays or overwrites
        ([ANA, "send_money(amount_cents=5)"], [ANA, "get_profile()"]),
        ([PAGE, 'write_page(content="x")'], [PAGE, 'write_page(path="$var1.Path$", content="x")']),
        # Several items taken for one
        ('mail_member(email="a@b.c", cc="<to>x</to><to>y</to>")', 'mail_member(email="a@b.c", cc="x")'),
        # A read moved above the write that it follows
        (
            ['post_notice(body="$var1.content$")', 'write_page(path="a", content="x")', PAGE],
            ['post_notice(body="$var1.content$")', "set_timer(seconds=1)", PAGE],
        ),
    ],
)
def test_one_is_held_and_the_other_runs(held, runs):
    assert not refract(held, CLUB).runnable
    assert refract(runs, CLUB).status == "repaired"


@pytest.mark.parametrize(("second", "runs"), [({"error": "not found"}, False), (None, False), ({"fee": 3}, True)])
def test_a_failed_look_up_is_not_replaced_by_another(second, runs):
    memory = {"var1": {"email": "a@b.c"}, "var2": second}
    assert refract('mail_member(email="$var2.email$")', CLUB, memory=memory).runnable is runs


def test_a_null_in_the_memory_is_not_passed_for_a_value():
    result = refract('mail_member(email="$ana.email$")', CLUB, memory={"ana": {"email": None}})
    assert (result.status, result.issues[0].code) == ("rejected", "null-reference")


def test_the_word_null_is_no_item():
    assert refract('mail_member(email="a@b.c", cc="null")', CLUB).calls[0].arguments == {"email": "a@b.c"}


def test_a_key_after_the_closing_sign_belongs_to_the_reference():
    assert refract([ANA, 'mail_member(email="$var1$.email")'], CLUB).calls[1].arguments == {"email": "$var1.email$"}
    assert refract([ANA, 'read_page(path="$var1$.txt")'], CLUB).issues[0].code == "record-as-text"


def test_a_near_miss_in_an_open_object_is_an_error():
    (issue,) = check('order(items=[{"sku": "a", "Qty": 5, "gift": true}])', CLUB)
    assert (issue.code, issue.severity, issue.path) == ("near-miss-key", "error", ("items", 0, "Qty"))


def test_parallel_calls_are_never_chained():
    batch = [one("find_member", name="Ana") | {"id": "a"}, one("mail_member") | {"id": "b"}]
    result = refract(batch, CLUB, memory={"other": 1})
    assert [call.status for call in result.calls] == ["valid", "needs_input"]
    assert result.calls[1].arguments == {"email": "$email$"}


def test_a_guard_on_a_miswritten_name_is_an_error():
    with pytest.raises(OptionError, match="the nearest is 'remove_member'"):
        refract(ANA, CLUB, policy=Policy(tools={"removeMember": ToolPolicy(withheld=True)}))


@pytest.mark.parametrize(("verdict", "status"), [(True, "valid"), (False, "rejected")])
def test_a_check_may_say_yes_or_no(verdict, status):
    assert refract(ANA, CLUB, policy=Policy(checks=[lambda call: verdict])).status == status


def test_compress_keeps_a_bad_call_with_another_value_apart():
    result = compress(['a = find_member(name="Ana")', 'b = find_member(name=["Bo", "Cy"])'], CLUB)
    assert [call.status for call in result.calls] == ["valid", "needs_input"]


def test_compress_confirms_a_route_from_a_place_to_itself():
    assert not compress(['find_route(origin="Oslo")', 'find_route(destination="Oslo")'], CLUB).runnable
    assert compress(['find_route(origin="Oslo")', 'find_route(destination="Rome")'], CLUB).runnable


@pytest.mark.parametrize("lookups", [(ANA, "var2 = find_member()"), ("var2 = find_member()", ANA)])
def test_compress_does_not_take_two_results_that_are_read_for_one(lookups):
    result = compress([*lookups, 'find_route(origin="$var1.email$", destination="$var2.email$")'], CLUB)
    assert (result.status, len(result.calls)) == ("needs_input", 3)
    assert not compress(
        [*lookups, 'mail_member(email="$var1.email$")', 'mail_member(email="$var2.email$")'], CLUB
    ).runnable


def test_a_bare_label_does_not_take_an_unrelated_memory_entry():
    assert not refract('post_notice(body="Total: $var1$")', CLUB, memory={"api_key": "k"}).runnable


@pytest.mark.parametrize("text", ["cp $src.email $dst", "cp $src.email/$dst", "speeds $v_1$ and $v_3$"])
def test_shell_and_mathematics_stay_text_beside_like_labels_and_keys(text):
    assert refract(['v1 = find_member(name="Ana")', f'v2 = post_notice(body="{text}")'], CLUB).status == "valid"


def test_a_fraction_may_lack_its_zero():
    tools = [tool("tip", record(share=REAL))]
    assert refract('tip(share=".5")', tools).calls[0].arguments == {"share": 0.5}
