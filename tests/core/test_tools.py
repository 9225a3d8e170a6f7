"""Which tool a wrong name means, and whether that may run unattended."""

import pytest

from refraction import Catalog, Policy, ToolPolicy, refract
from tests.core.world import CATALOG, TEXT, one, record, tool


def rename(written, *names, arguments=None, policy=None, **hints):
    specs = [tool(name, record(["item"], item=TEXT), **hints) for name in names]
    result = refract({"name": written, "arguments": arguments or {"item": "x"}}, specs, policy=policy or Policy())
    return result.status, result.calls[0].name, next((edit.grade for edit in result.edits), None)


@pytest.mark.parametrize(
    "written",
    [
        "functions.add_user",
        "AddUser",
        "add-user",
        "default_api:add_user",
        "add_user<|channel|>final",
        "functions.add_user:0",
    ],
)
def test_decoration_is_safe(written):
    assert rename(written, "add_user", "add_users_to_team") == ("repaired", "add_user", "safe")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("add_usr", "add_user"),
        ("add_uesr", "add_user"),
        ("user_add", "add_user"),
        ("create_user", "add_user"),
        ("add_user_api", "add_user"),
        ("create_user", "crm_add_user"),
        ("fetch_weather", "get_weather"),
        ("get_wether", "get_weather"),
        ("get_users", "list_users"),
        ("get_user_details", "get_user"),
    ],
)
def test_a_slip_or_a_synonym_is_likely(written, meant):
    assert rename(written, meant, "crm_send_parcel") == ("repaired", meant, "likely")


@pytest.mark.parametrize(
    ("written", "nearest"),
    [
        ("unlock_door", "lock_door"),
        ("lock_door", "unlock_door"),
        ("get_limit", "set_limit"),
        ("print_queue", "prune_queue"),
        ("update_order", "update_owner"),
        ("slack.post_message", "discord.post_message"),
        ("slack_post_message", "discord_post_message"),
        ("mcp__test__run_job", "mcp__live__run_job"),
        ("server1.run_job", "server2.run_job"),
        ("east.run_job", "west.run_job"),
        ("prod1.run_job", "prod.run_job"),
        ("undo_send_mail", "send_mail"),
        ("undo.send_mail", "send_mail"),
        ("create_invoice_draft", "create_invoice"),
        ("append_file", "write_file"),
        ("delete_alert", "get_alert"),
        ("dismiss_alert", "get_alert"),
        ("umount_volume", "mount_volume"),
        ("delete_issue", "delete_issue_comment"),
        ("delete_contract", "delete_contact"),
        ("sandbox.charge_card", "charge_card"),
        ("copy_remote_to_local", "copy_local_to_remote"),
        ("股票卖入订单", "股票买入订单"),
        ("deploy_v1", "deploy_v2"),
        ("frobnicate", "send_parcel"),
    ],
)
def test_a_guess_that_could_do_harm_is_not_offered_and_the_nearest_tools_are_listed(written, nearest):
    specs = [tool(nearest, record(["item"], item=TEXT)) | {"description": "What it does.\nAt length."}]
    result = refract(one(written, item="x"), specs)
    assert (result.status, result.edits, result.questions) == ("rejected", [], [])
    assert result.feedback().endswith(f"Use one only if it does what you meant:\n  {nearest}: What it does.")


@pytest.mark.parametrize(
    ("written", "nearest"),
    [
        ("create_issue", "create_issue_comment"),
        ("order_status", "update_order_status"),
        ("fetch_weather", "get_current_weather"),
        ("close_account", "force_close_account"),
        ("crm.add_user", "add_user"),
        ("mcp__staging__add_user", "add_user"),
        ("update_contract", "update_contact"),
        ("add_employer", "add_employee"),
        ("add_reviewee", "add_reviewer"),
        ("get_http_proxy", "get_https_proxy"),
        ("get_group_options", "get_option_group_options"),
        ("get_files", "read_file"),
        ("add_user_data", "add_user"),
    ],
)
def test_a_word_that_is_not_accounted_for_is_confirmed(written, nearest):
    assert rename(written, nearest)[:2] == ("needs_input", nearest)


@pytest.mark.parametrize(
    ("written", "nearest"),
    [
        ("weather_report_today", "weather_report_now"),
        ("jira_get_issue", "github_get_issue"),
        ("list_unread_mail", "list_read_mail"),
        ("list_followers", "list_following"),
        ("get_order_refunds", "get_order"),
    ],
)
def test_a_read_only_tool_earns_no_licence(written, nearest):
    assert rename(written, nearest, readOnlyHint=True) == ("needs_input", nearest, "unsure")


@pytest.mark.parametrize("written", ["mcp__crm__add_user", "crm.add_user", "crm_add_user"])
@pytest.mark.parametrize("prefix", ["mcp__crm__", "crm"])
def test_a_prefix_that_the_policy_names_is_safe(written, prefix):
    assert rename(written, "add_user", policy=Policy(prefixes=[prefix])) == ("repaired", "add_user", "safe")
    assert rename(written, "add_user", policy=Policy(prefixes=["erp"]))[0] != "repaired"


def test_a_withheld_tool_is_not_among_the_nearest():
    specs = [tool(name, record(item=TEXT)) for name in ("write_file", "wipe_file")]
    result = refract(one("append_file"), specs, policy=Policy(tools={"wipe_file": ToolPolicy(withheld=True)}))
    assert result.issues[0].expected == [{"name": "write_file", "description": ""}]


def test_a_destructive_tool_runs_only_with_safe_edits():
    assert rename("WipeDisk", "wipe_disk", destructiveHint=True)[0] == "repaired"
    assert rename("wipe_dsik", "wipe_disk", destructiveHint=True) == ("needs_input", "wipe_disk", "likely")
    policy = Policy(tools={"add_user": ToolPolicy(effects="destructive")})
    assert rename("add_usr", "add_user", policy=policy)[0] == "needs_input"


def test_a_name_in_two_namespaces_is_a_question_and_refusing_gives_the_other():
    specs = [tool(name, record(item=TEXT)) for name in ("git.log", "audit.log")]
    first = refract(one("log", item="x"), specs)
    second = first.answer({first.questions[0].id: False})
    assert [(result.status, result.calls[0].name) for result in (first, second)] == [
        ("needs_input", "git.log"),
        ("needs_input", "audit.log"),
    ]
    assert second.answer({second.questions[0].id: True}).status == "repaired"
    assert second.answer({second.questions[0].id: False}).status == "rejected"


def test_the_arguments_and_the_keys_read_decide_between_names():
    specs = [
        tool("hotels.search", record(["town"], town=TEXT), record(hotel_id=TEXT)),
        tool("cafes.search", record(["town"], town=TEXT), record(cafe_id=TEXT)),
        tool("books.search", record(["title"], title=TEXT)),
    ]
    assert refract(one("search", title="Emma"), specs).calls[0].name == "books.search"
    result = refract(['a = search(town="Bath")', 'b = books.search(title="$a.cafe_id$")'], specs)
    assert (result.status, result.calls[0].name) == ("repaired", "cafes.search")


def test_a_hopeless_name_with_nothing_to_go_on_is_rejected():
    result = refract(one("frobnicate", colour="red"), CATALOG)
    assert (result.status, result.edits, result.cost) == ("rejected", [], 0)
    assert 'There is no tool "frobnicate"' in str(result)


def test_an_alias_is_safe():
    policy = Policy(tools={"add_user": ToolPolicy(aliases=("enrol",))})
    assert rename("enrol", "add_user", policy=policy) == ("repaired", "add_user", "safe")


@pytest.mark.parametrize("written", ["add_admin", "AddAdmin", "add_admn"])
@pytest.mark.parametrize("names", [("add_admin", "add_admins"), ("add_admins",)])
def test_a_call_to_a_withheld_tool_is_never_repaired_into_a_neighbour(written, names):
    policy = Policy(tools={"add_admin": ToolPolicy(withheld=True), "add_admins": ToolPolicy()})
    assert rename(written, *names, policy=policy) == ("rejected", written, None)


def test_nor_is_a_call_to_a_tool_that_could_not_be_loaded():
    with pytest.warns(UserWarning, match="get_user"):
        catalog = Catalog.load([{"name": "get_user", "inputSchema": 5}, tool("get_users", record(item=TEXT))])
    assert refract(one("get_user", item="x"), catalog).status == "rejected"


def test_a_first_word_is_no_namespace_if_another_tool_has_the_written_words_too():
    parameters = {"type": "object", "properties": {"query": {"type": "string"}}}
    taxi, hotel = ({"name": name, "parameters": parameters} for name in ("taxi_search_place", "search_hotel_place"))
    assert refract('search_place(query="Oslo")', [taxi]).status == "repaired"
    assert refract('search_place(query="Oslo")', [taxi, hotel]).status == "needs_input"


@pytest.mark.parametrize(
    ("written", "declared"),
    [
        ("get_moon_phase", "get_open_tickets"),
        ("fetchMoon", "getTickets"),
        ("desk.list_rooms", "desk.list_tickets"),
        ("desk_find_room_by_floor", "desk_find_ticket_by_owner"),
        ("moon_get", "ticket_get"),
        ("get_moon_information", "get_ticket_information_by_id"),
        ("obtener_fase_lunar", "obtener_correos"),
    ],
)
def test_a_tool_that_shares_only_the_verb_is_listed_and_not_offered(written, declared):
    result = refract(f"{written}()", [tool(declared, record(), readOnlyHint=True)])
    assert (result.status, result.questions) == ("rejected", [])
    assert declared in result.feedback()
    assert "send:" not in result.feedback()


def test_a_look_up_that_shares_its_subject_is_still_offered():
    result = refract("get_late_tickets()", [tool("get_open_tickets", record())])
    assert (result.status, result.calls[0].name) == ("needs_input", "get_open_tickets")


@pytest.mark.parametrize(
    ("written", "declared"),
    [("get_all_boats", "get_all_crews"), ("get_current_tide", "get_current_fee"), ("get_boat_by_id", "get_crew_by_id")],
)
def test_a_word_that_only_selects_is_no_shared_subject(written, declared):
    assert refract({"name": written, "arguments": {}}, [tool(declared, record())]).status == "rejected"
