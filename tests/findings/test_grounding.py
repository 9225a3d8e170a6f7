import pytest

from refraction import Guard, Policy, ToolPolicy, check, refract
from tests.history.shop import SHOP, codes, did, looked_up, reply, says, tool, user


def judged(written, *messages, catalog=SHOP, **options):
    return refract(written, catalog, messages=[*messages], **options)


def with_parameter(name, value, said, schema=None, tool_name="use_thing"):
    catalog = [tool(tool_name, **{name: schema or {}})]
    return judged(says(tool_name, **{name: value}), user(said), catalog=catalog)


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("order_id", "#W9502127", "It is 9502127."),
        ("order_id", "9502127", "It is #W9502127."),
        ("invoice_id", "INV-2031-0458", "inv 2031 0458"),
        ("task_id", "T-0007", "Close tasks 5 and 7."),
        ("task_id", 742, "Close 00000742"),
        ("task_id", "tk_9f3Kd0", "See https://x.example/?next=%2Ftk_9f3Kd0"),
        ("task_id", "a/b-22", "See https://x.example/?next=a%2Fb-22"),
        ("order_id", "ORD123", "请取消订单ORD123好吗"),
        ("order_id", "bücher-12", "Bitte BÜCHER 12"),
        ("commit_id", "3fa9c01", "Revert 3fa9c01d7be2"),
        ("thing_id", "projects/p-41/jobs/j-77", "Job j-77 of p-41"),
        ("to", "ann.lee@shop.example", "ann dot lee at shop dot example"),
        ("to", "a@shop.example, b@shop.example", "Write to b@shop.example and A@shop.example."),
        ("calendar_id", "primary", "My calendar"),
        ("timezone_id", "Europe/Oslo", "In Norway"),
        ("idempotency_key", "6f1c2a9e-0b7d-4c55-9a3e-2d8f7b6c1e40", "Pay"),
        ("max_tokens", 250000, "Be brief"),
        ("page_number", 12, "Go on"),
        ("country_code", "NO", "Norway"),
        ("floor_id", 2, "The second floor"),
        ("ticket_id", "OPS-103", "Close OPS-101, 102 and 103."),
        ("ticket_id", 4103, "Close 4101 through 4105."),
        ("order_id", "123456", "注文番号は\uff11\uff12\uff13\uff14\uff15\uff16です"),
        ("slug", "cafe-societe", "Open Café Société"),
        ("container_id", "web_api", "\x1b[32mweb_api\x1b[0m"),
        ("phone_number", "+447700900123", "Text 07700 900123"),
        ("to", "jsmith@shop.example", "Write to jsmith and bdoe, both @shop.example"),
        ("pattern", "@Override", "Find them"),
        ("package", "react@18.2.0", "Install it"),
        ("number", 131071, "Two to the 17th, less one"),
        ("new_slug", "short-intro", "Shorten it"),
        ("todos", [{"id": "set-up-db"}], "Plan it"),
        ("query", "ann@shop.example", "Find Ann's mail"),
    ],
)
def test_these_values_pass(name, value, said):
    assert with_parameter(name, value, said).status == "valid"


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("order_id", "950212", "It is 9502127."),
        ("order_id", 502127, "It is 9502127."),
        ("card_id", "credit_card_7245", "Use gift_card_7245."),
        ("task_id", "00000005", "It is due on December 5."),
        ("teamId", "platform-core", "Ask the team."),
        ("booking_id", "Rome to Oslo", "Cancel my flight from Rome to Oslo."),
        ("order_number", "AB-20931", "My order"),
        ("thing", "6f1c2a9e-0b7d-4c55-9a3e-2d8f7b6c1e40", "That one"),
        ("to", "ann@shop.example", "Write to Ann at the shop."),
        ("user_id", "mia_li", "It is mia_li_3668."),
        ("to", "lind@shop.example", "It is bo.lind@shop.example."),
        ("to", "Bo <bo@shop.example>", "Write to Bo."),
        ("event_id", 1203, "On 2031-12-03"),
        ("confirmation_code", "XKQ7PL", "My flight"),
        ("thing_number", 871, "Merge it"),
        ("topic_arn", "arn:aws:sns:eu:123456789012:old", "The old one"),
        ("lines", [{"sku": "LAMP-GREY"}], "A lamp"),
    ],
)
def test_these_are_made_up(name, value, said):
    result = with_parameter(name, value, said)
    assert (result.status, codes(result)) == ("rejected", ["unseen-id"])


def test_the_nearest_id_is_suggested_and_not_put_in():
    result = judged(says("get_user", user_id="u_77210"), user("Hi"), *looked_up(user_id="u_77120"))
    assert (result.issues[0].expected, result.edits) == ("u_77120", [])
    assert 'The nearest is "u_77120", from user_id in the result of get_order' in result.feedback()


def test_the_memory_and_the_context_ground_an_id_and_are_never_suggested():
    assert judged(says("get_user", user_id="u_77120"), user("Hi"), context={"me": "u_77120"}).status == "valid"
    assert judged(says("get_user", user_id="u_77120"), user("Hi"), memory={"me": {"id": "u_77120"}}).status == "valid"
    assert "u_77120" not in judged(says("get_user", user_id="u_77210"), user("Hi"), memory={"me": "u_77120"}).feedback()


def test_a_new_thing_may_have_a_new_id_but_its_owner_may_not():
    catalog = [tool("create_event", event_id="string", owner_id_="string"), tool("delete_event", event_id="string")]
    made, deleted = ("create_event", {"event_id": "fair-31"}), ("delete_event", {"event_id": "fair-31"})
    assert judged(reply(made, deleted), user("Go"), catalog=catalog).status == "valid"
    assert judged(reply(deleted), user("Go"), *did("create_event", "ok", **made[1]), catalog=catalog).status == "valid"
    owned = judged(says("create_event", event_id="fair-31", owner_id="u_31"), user("Go"), catalog=catalog)
    assert [issue.path for issue in owned.issues] == [("owner_id",)]


def test_an_example_blocks_unless_somebody_else_gave_it():
    written, quoted = says("get_order", order_id="#W1234567"), {"role": "assistant", "content": "Like #W1234567?"}
    assert codes(judged(written, user("Hi"), quoted, user("I lost it."))) == ["example-id"]
    assert judged(written, user("It really is W1234567.")).status == "valid"
    offered = {"type": "string", "description": "Use 'inbox' for new mail."}
    assert with_parameter("folder_id", "inbox", "New mail?", offered).status == "valid"


def test_an_error_does_not_ground_what_it_echoes_but_does_what_it_lists():
    failed = did("get_user", "Error: no user u_11111. Did you mean u_22222?", user_id="u_11111")
    assert codes(judged(says("get_order", order_id="u_11111"), user("Hi"), *failed)) == ["unseen-id"]
    assert judged(says("get_user", user_id="u_22222"), user("Hi"), *failed).status == "valid"


def test_the_models_own_words_count_only_where_its_calls_are_gone():
    told, written = (
        [{"role": "assistant", "content": "Yours is B-2002."}, user("Cancel it.")],
        says("cancel_order", order_id="B-2002"),
    )
    assert judged(written, user("Hi"), *told).status == "valid"
    assert codes(judged(written, user("Hi"), *looked_up(), *told)) == ["unseen-id"]
    asked = [{"role": "assistant", "content": "Do you mean B-2002?"}, user("Yes.")]
    assert judged(written, user("Hi"), *looked_up(), *asked).status == "valid"


def test_a_lucky_guess_may_be_read_again_but_not_acted_on_unheard():
    guessed = [user("Hi"), *did("get_order", {"status": "pending"}, order_id="B-2002")]
    assert judged(says("get_order", order_id="B-2002"), *guessed).status == "valid"
    assert not judged(says("update_order", order_id="B-2002", note="x"), *guessed).runnable
    assert judged(says("update_order", order_id="B-2002", note="x"), *guessed, user("That one.")).runnable


@pytest.mark.parametrize("as_user", [False, True])
@pytest.mark.parametrize(("name", "passes"), [("get_order", True), ("cancel_order", False)])
def test_a_model_that_was_told_gets_through_unless_the_tool_destroys(name, passes, as_user):
    first = says(name, order_id="B-2002")
    result = judged(first, user("Hi"))
    told = [user(result.feedback())] if as_user else result.tool_errors()
    assert judged(says(name, order_id="B-2002"), user("Hi"), first, *told).runnable is passes
    assert not judged(says(name, order_id="B-3003"), user("Hi"), first, *told).runnable


def test_a_repaired_call_is_grounded_too():
    assert codes(judged(says("get_ordr", orderId="B-2002"), user("Hi")))[-1] == "unseen-id"
    assert [issue.code for issue in check(says("get_order", order_id="B-2002"), SHOP, messages=[user("Hi")])] == [
        "unseen-id"
    ]


def test_many_ids_are_judged_like_few():
    ids = [f"it_{number:05}" for number in range(10_000, 13_000)]
    messages, catalog = [user("All"), *did("list_items", {"ids": ids})], [tool("use_items", item_ids="array")]
    result = judged(says("use_items", item_ids=[*ids, "it_99999"]), *messages, catalog=catalog)
    assert [issue.found for issue in result.issues] == ["it_99999"]


FAILED = did("get_order", "Error: order not found", order_id="A-1001")
SENT = did("send_text", {"sent": True}, to="choir", body="At seven.")
AGAIN, TEXT = ("get_order", {"order_id": "A-1001"}), ("send_text", {"body": "At seven.", "to": "choir"})


@pytest.mark.parametrize(
    ("calls", "before", "found"),
    [
        ([AGAIN], FAILED, ["repeated-failure"]),
        ([AGAIN], [*FAILED, *did("log_in", "Error: wrong password", password="x")], ["repeated-failure"]),
        ([AGAIN], [*FAILED, user("Try again.")], []),
        ([AGAIN], [*FAILED, *did("log_in", "Welcome", password="x")], []),
        ([("log_in", {"password": "x"}), AGAIN], FAILED, []),
        ([AGAIN], did("get_order", "Error: timed out", order_id="A-1001"), []),
        ([AGAIN], looked_up() + looked_up(), []),
        ([TEXT], SENT, ["repeated-write"]),
        ([TEXT], SENT + looked_up(), ["repeated-write"]),
        ([TEXT], [*SENT, user("Once more.")], []),
    ],
)
def test_repeats(calls, before, found):
    assert codes(judged(reply(*calls), user("A-1001"), *before)) == found


def test_a_repeated_write_only_warns_if_its_tool_does_not_say():
    done = did("update_order", "ok", order_id="A-1001", note="x")
    result = judged(says("update_order", order_id="A-1001", note="x"), user("A-1001"), *done)
    assert (result.status, codes(result, "warning")) == ("valid", ["repeated-write"])


@pytest.mark.parametrize(
    ("stated", "written", "meant"),
    [
        ("YYYY-MM-DD", "25/12/2031", "2031-12-25"),
        ("YYYY-MM-DD", "March 4th, 2031", "2031-03-04"),
        ("yyyy-mm-dd", "2031/3/4", "2031-03-04"),
        ("ISO 8601", "4 Mar 2031", "2031-03-04"),
        ("DD.MM.YYYY", "2031-03-04", "04.03.2031"),
        ("MM/DD/YYYY", "25/12/2031", "12/25/2031"),
        ("YYYY-MM-DD HH:MM:SS", "2031-03-04T09:00:00", "2031-03-04 09:00:00"),
        ("%Y-%m-%d", "Monday, May 5, 2031", "2031-05-05"),
        ("YYYY-MM-DD", "2031-03-04T00:00:00", None),
        ("YYYY-MM-DD", "2031-03-04T10:00:00", None),
        ("YYYY-MM-DD", "03/04/2031", None),
        ("YYYY-MM-DD", "March 4", None),
        ("YYYY-MM-DD", "03/04/31", None),
        ("YYYY-MM-DD", "2031-02-30", None),
        *((stated, written, written) for stated, written in [("YYYY-MM-DD", "tomorrow"), ("DD/MM/YYYY", "03/04/2031")]),
        ("YYYY-MM-DD or MM/DD/YYYY", "03/04/2031", "03/04/2031"),
        ("YYYY-MM-DD HH:MM", "2031-03-04", "2031-03-04"),
        ("ISO 8601", "2031-03-04T09:00:00.5+01:00", "2031-03-04T09:00:00.5+01:00"),
    ],
)
def test_a_date_is_put_in_the_stated_format_if_it_has_one_reading(stated, written, meant):
    result = with_parameter("day", written, "In 2031", {"type": "string", "description": f"The day, as {stated}."})
    assert (result.calls[0].arguments["day"] if result.runnable else None) == meant


@pytest.mark.parametrize(
    ("description", "runs"),
    [
        ('Must be one of "bar", "line" or "dot".', False),
        ('Available values are: "bar", "line"', False),
        ('Must be one of "bar", "line", or any that the server adds.', True),
        ('For example "bar", "line".', True),
    ],
)
def test_a_value_must_be_among_those_that_a_description_lists(description, runs):
    assert with_parameter("kind", "pie", "A pie", {"type": "string", "description": description}).runnable is runs


def test_grounding_is_set_for_all_tools_or_for_one():
    written = reply(("get_user", {"user_id": "u_90455"}), ("get_order", {"order_id": "B-2002"}))
    policy = Policy(grounding="warn", tools={"get_order": ToolPolicy(grounding="block")})
    assert [issue.severity for issue in judged(written, user("Hi"), policy=policy).issues] == ["warning", "error"]
    assert judged(written, user("Hi"), policy=Policy(grounding="off")).issues == []
    assert refract(written, SHOP, policy=Policy(grounding="block")).issues == []
    assert len(Guard(SHOP).check(written, messages=[user("Hi")]).blocked) == 2


def test_a_placeholder_passes_only_if_the_user_wrote_it():
    written = says("get_user", user_id="<your_id>")
    assert not judged(written, user("Hi"), policy=Policy(grounding="off")).runnable
    assert judged(written, user("Try the literal text <your_id>")).status == "valid"


@pytest.mark.parametrize(
    ("name", "parameter", "is_new"),
    [
        ("dataset_create", "dataset_id", True),
        ("clone_board", "new_board_id", True),
        ("create_customer", "external_id", True),
        ("clone_board", "board_id", False),
        ("add_user_to_group", "user_id", False),
        ("create_order", "sku", False),
        ("approve_request", "request_id", False),
    ],
)
def test_the_tools_name_says_whether_an_id_is_new(name, parameter, is_new):
    assert with_parameter(parameter, "x-88213", "Do it", tool_name=name).runnable is is_new


def test_a_name_that_the_model_gave_in_a_command_exists():
    catalog, ran = (
        [tool("shell", command="string"), tool("stop", container_id="string")],
        {"command": "run --name pg-1 db"},
    )
    assert judged(says("stop", container_id="pg-1"), user("Go"), *did("shell", "ok", **ran), catalog=catalog).runnable


def test_being_told_of_one_repeat_does_not_cover_the_next():
    told = did("send_text", judged(reply(TEXT), user("Go"), *SENT).feedback(), **TEXT[1])
    assert judged(reply(TEXT), user("Go"), *SENT, *told).runnable
    assert not judged(reply(TEXT), user("Go"), *SENT, *told, *did("send_text", "Sent", **TEXT[1])).runnable


@pytest.mark.parametrize("plus", ["\\u002b", "\\u002B"])
def test_an_id_is_seen_through_a_json_escape_in_either_case(plus):
    messages = [user("Write to me."), *did("get_user", f'{{"email": "ann{plus}shop@example.org"}}', user_id="me")]
    assert refract(says("send_text", to="ann+shop@example.org", body="Hi"), SHOP, messages=messages).status == "valid"
    assert codes(refract(says("send_text", to="ann+work@example.org", body="Hi"), SHOP, messages=messages)) == [
        "unseen-id"
    ]


def test_a_tool_whose_name_has_no_word_is_judged_like_any_other():
    call = says("_", order="abc123", order_id="A-77120")
    result = refract(call, [tool("_", order="string", order_id="string")], messages=[user("Hi")])
    assert [(issue.code, issue.path) for issue in result.issues] == [("unseen-id", ("order_id",))]


@pytest.mark.parametrize(("name", "value"), [("id", "CVE-2021-44228"), ("arxiv_id", "1706.03762")])
def test_an_id_of_a_public_registry_may_be_read_but_not_acted_on(name, value):
    read, write = (with_parameter(name, value, "Look into it.", tool_name=one) for one in ("get_entry", "delete_entry"))
    assert (read.status, codes(read, "warning")) == ("valid", ["unseen-id"])
    assert codes(write) == ["unseen-id"]
