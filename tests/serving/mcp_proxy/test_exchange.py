"""What happens to each message, apart from any transport."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refraction import Policy, ToolPolicy
from refraction.runtime import Guard
from refraction.serving.http import event_field, read_events
from refraction.serving.mcp import raw_json
from refraction.serving.mcp.exchange import CallJudge, ProxyExchange, Session
from refraction.serving.mcp.listing import Listing, ListingError, ServerTools
from refraction.serving.mcp.messages import read_message, read_packet
from tests.serving.mcp_proxy.support import ENVELOPE, WEATHER, call, encode, request, response, tool

SEEDED = settings(derandomize=True, max_examples=150, deadline=None, database=None)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text('ab"\\[]{},: é\n', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('ab"\\}', max_size=2), inner, max_size=3),
    max_leaves=8,
)


class Proxy:
    def __init__(self, tools=(WEATHER,), **guard):
        self.exchange = ProxyExchange(Session(CallJudge(Guard(**guard)), "test"))
        self.tools = tools if isinstance(tools, ListingError) else ServerTools(tools)

    def send(self, message):
        return self.exchange.outbound(read_packet(encode(message)), self.tools)

    def refusal(self, message):
        forwarding = self.send(message)
        assert forwarding.to_server is None
        result = json.loads(forwarding.to_host)["result"]
        assert result["isError"] is True
        return result["content"][0]["text"]

    def passes(self, message):
        return self.send(message)[:2] == (encode(message), None)

    def answer(self, message):
        return self.exchange.inbound(read_packet(encode(message)))


@pytest.mark.parametrize(
    "raw",
    [
        b'{ "id":1e2, "method":"tools/call","params":{"name":"get_weather","arguments":{"city":"\\u00e9"}}}\r\n',
        call(1, "get_weather", city="$var1.name$ costs $5", days=2**80),
        call(1, "get_weather", city="$var1.name$"),
        request(1, "tools/call"),
        request(1, "tools/call", name=["get_weather"]),
        request([], "prompts/get", name="get_wether"),
        b"Server listening...\n",
        b"\xff\xfe\x00\n",
        b"\n",
        b"[]\n",
        b"[1, 2]\n",
        b"[INFO] started\n",
        b'{"id":1,"method":"tools/call","params":{"name":"get_we',
        b'{"id":1,"result":' + b"[" * 5000 + b"]" * 5000 + b"}\n",
        b'{"id":1,"result":' + b"9" * 5000 + b"}\n",
        b"[" * 5000,
    ],
    ids=range(16),
)
def test_all_else_passes_byte_for_byte(raw):
    assert Proxy().passes(raw)
    assert Proxy().answer(raw) == [encode(raw)]


def test_a_repair_changes_only_what_it_has_to():
    proxy = Proxy()
    sent = (
        b'{"id": 123456789012345678901234567890, "x": 1.10, "method":"tools\\/call", "params": {"_meta": {"n": 1E2},'
        b' "name":"getWeather", "arguments": {"city":"Oslo","days":"3","scale":0.1000000000000000000000001}}}\n'
    )
    expected = sent.replace(b"getWeather", b"get_weather").replace(b'"3"', b"3")
    assert proxy.send(sent).to_server == expected

    kept = b'"structuredContent": {"n": 1e999, "m": 0.30000000000000000001, "s": "\xff\\ud800"}'
    [noted] = proxy.answer(
        b'{"id": 123456789012345678901234567890, "result": {"content": [ ], %b, "_meta": {"own": 1.0}}}\n' % kept
    )
    assert kept.removesuffix(b"}") + b',"refraction_note":' in noted
    result = json.loads(noted.decode("latin-1"))["result"]
    assert 'get_weather(city="Oslo", days=3' in result["content"][0]["text"]
    assert list(result["_meta"]) == ["own", "refraction/decision"]


CLOSED = {"type": "object", "properties": {"sky": {"type": "string"}}, "additionalProperties": False}


def structured_after_a_repair(proxy, content):
    proxy.send(call(1, "getWeather", city="Oslo"))
    [noted] = proxy.answer(response(1, content=[], structuredContent=content))
    assert "get_weather" in json.loads(noted)["result"]["content"][-1]["text"]
    return json.loads(noted)["result"]["structuredContent"]


@pytest.mark.parametrize(
    ("schema", "content"),
    [
        (CLOSED, {"sky": "clear"}),  # this host was not given the list, and may hold the server's own
        ({"$ref": "#/$defs/it", "$defs": {"it": CLOSED}}, {"sky": "clear"}),
        ({"$ref": "#/nowhere"}, {}),
        ({"$ref": "urn:elsewhere"}, {}),
        ({"type": "nonsense"}, {}),
        ("nonsense", {}),
        ({"maxProperties": 1}, {"sky": "clear"}),
        (None, ["clear"]),
        (None, {"refraction_note": "the server's own"}),
    ],
)
@pytest.mark.filterwarnings("ignore::refraction.catalog.CatalogWarning")
def test_structured_content_that_may_have_no_room_for_a_note_is_kept(schema, content):
    assert structured_after_a_repair(Proxy([WEATHER | {"outputSchema": schema}]), content) == content


def test_any_page_gets_room_for_a_note_and_keeps_its_other_bytes():
    proxy = Proxy([WEATHER | {"outputSchema": CLOSED}])
    proxy.send(request(9, "tools/list", cursor="2"))
    page = encode(response(9, tools=[WEATHER | {"outputSchema": CLOSED}]))
    [widened] = proxy.answer(page)
    assert widened.replace(b',"refraction_note":{"type":"string"}', b"") == page != widened
    assert "get_weather" in structured_after_a_repair(proxy, {"sky": "clear"})["refraction_note"]


@pytest.mark.parametrize("mode", ["probe", "validate"])
def test_a_proxy_that_does_not_repair_leaves_the_list_alone(mode):
    proxy = Proxy(mode=mode)
    proxy.send(request(9, "tools/list"))
    page = response(9, tools=[WEATHER | {"outputSchema": CLOSED}])
    assert proxy.answer(page) == [encode(page)]


def test_a_note_finds_its_own_answer():
    proxy = Proxy()
    proxy.send(call(1, "getWeather", city="Oslo"))
    for other in (request(1, "roots/list"), response("1", content=[]), response(True, content=[])):
        assert proxy.answer(other) == [encode(other)]
    [failed] = proxy.answer({"id": 1, "error": {"code": -32000, "message": "No such city"}})
    assert json.loads(failed)["error"]["message"].startswith("No such city\nRefraction: ")
    assert proxy.answer(response(1, content=[])) == [encode(response(1, content=[]))]


def test_a_request_for_input_gets_no_content():
    proxy = Proxy()
    proxy.send(call(1, "getWeather", city="Oslo"))
    [noted] = proxy.answer(response(1, resultType="input_required", requestState="x"))
    assert list(json.loads(noted)["result"]) == ["resultType", "requestState", "_meta"]


def test_a_refusal_has_the_form_that_the_host_expects():
    def refused(**params):
        return json.loads(Proxy().send(request("a", "tools/call", name="get_weather", **params)).to_host)

    assert "resultType" not in refused()["result"]
    assert refused(_meta=ENVELOPE)["result"]["resultType"] == "complete"
    assert "city is missing" in refused(task={"ttl": 1000})["error"]["message"]
    assert Proxy().send({"method": "tools/call", "params": {"name": "get_weather"}})[:2] == (None, None)


def test_arguments_in_a_string_are_read_but_never_completed():
    sent = Proxy().send(request(1, "tools/call", name="get_weather", arguments='{"city": "Oslo"}')).to_server
    assert json.loads(sent)["params"]["arguments"] == {"city": "Oslo"}
    assert Proxy().refusal(request(1, "tools/call", name="get_weather", arguments='{"city": "Os'))


def test_a_tool_without_arguments_may_be_called_without_them():
    proxy = Proxy([tool("get_status")])
    assert proxy.passes(request(1, "tools/call", name="get_status"))
    assert proxy.passes(request(1, "tools/call", name="get_status", arguments=None))


def test_a_batch_gets_one_answer():
    proxy = Proxy()
    forwarding = proxy.send([call(1, "get_weather"), call(2, "getWeather", city="Oslo"), request(3, "ping")])
    assert json.loads(forwarding.to_server) == [call(2, "get_weather", city="Oslo"), request(3, "ping")]
    assert forwarding.to_host is None
    [merged] = proxy.answer([response(3), response(2, content=[])])
    results = {one["id"]: one["result"] for one in json.loads(merged)}
    assert (results[1]["isError"], len(results[2]["content"]), results[3]) == (True, 1, {})


def test_a_batch_that_is_answered_piecemeal_or_is_all_blocked():
    proxy = Proxy()
    proxy.send([call(1, "get_weather"), request(2, "ping")])
    assert [json.loads(part)["id"] for part in proxy.answer(response(2))] == [2, 1]
    forwarding = proxy.send([call(3, "get_weather"), call(4, "get_weather")])
    assert (forwarding.to_server, [one["id"] for one in json.loads(forwarding.to_host)]) == (None, [3, 4])


def test_modes():
    slip, hopeless = call(1, "getWeather", city="Oslo"), call(2, "book_flight")
    assert 'get_weather(city="Oslo")' in Proxy(mode="validate").refusal(slip)
    assert Proxy(mode="probe").passes(slip)
    assert Proxy(mode="probe").passes(hopeless)
    assert Proxy().refusal(hopeless)


def test_only_a_blocked_call_is_stopped_for_repeating():
    proxy = Proxy(max_repeats=2)
    assert ["Do not send it again" in proxy.refusal(call(n, "get_weather")) for n in range(3)] == [False, False, True]
    for number in range(5):
        assert proxy.passes(call(number, "get_weather", city="Oslo"))
        proxy.answer(response(number, content=[], isError=True))


def test_no_call_is_inserted():
    finder = tool("find_city_id") | {"outputSchema": {"type": "object", "properties": {"city_id": {"type": "string"}}}}
    text = Proxy([finder, tool("get_hotels", ("city_id",), city_id="string")]).refusal(call(1, "get_hotels"))
    assert "city_id is missing" in text
    assert "find_city_id" not in text


def test_a_policy_withholds_and_orders_tools():
    policy = Policy(ordering=(("log_in", "get_weather"),), tools={"wipe": ToolPolicy(withheld=True)})
    proxy = Proxy([WEATHER, tool("log_in"), tool("wipe")], policy=policy)
    assert proxy.refusal(call(1, "wipe"))
    for failed in (True, False):
        assert "log_in" in proxy.refusal(call(2, "get_weather", city="Oslo"))
        assert proxy.passes(call(3, "log_in"))
        proxy.answer(response(3, content=[], isError=failed))
    assert proxy.passes(call(4, "get_weather", city="Oslo"))


def test_what_cannot_be_checked_runs_only_in_probe(monkeypatch):
    valid = call(1, "get_weather", city="Oslo")
    deep = encode(valid).replace(b'"Oslo"', b"[" * 100_000 + b"]" * 100_000)
    assert "nested too deeply" in Proxy().refusal(deep)
    assert Proxy(mode="probe").passes(deep)
    assert "it is down" in Proxy(ListingError("it is down")).refusal(valid)
    assert Proxy(ListingError("it is down"), mode="probe").passes(valid)
    monkeypatch.setattr("refraction.runtime.judging.run", lambda request: 1 / 0)
    assert Proxy().refusal(valid)
    assert Proxy(mode="probe").passes(valid)


def test_a_call_with_a_stray_byte_or_a_byte_order_mark_is_still_checked():
    assert Proxy().refusal(encode(call(1, "get_weather", days="X")).replace(b"X", b"\xff"))
    assert Proxy().refusal(b"\xef\xbb\xbf" + encode(call(1, "get_weather")))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("others", [[], [WEATHER, WEATHER, None, "tools.json", {"name": ""}]])
def test_a_tool_whose_schema_cannot_be_read_goes_on_working(others):
    assert Proxy([{"name": "odd", "inputSchema": 7}, *others]).passes(call(1, "odd", anything=1))


def test_the_known_list_follows_what_the_host_is_told():
    proxy = Proxy()
    valid = read_packet(encode(call(9, "get_weather", city="Oslo")))

    def known_after(**result):
        proxy.send(request(1, "tools/list"))
        proxy.answer(response(1, **result))
        return proxy.exchange.session.tools_for(valid) is not None

    assert known_after(tools=[WEATHER])
    assert not known_after(tools=[])
    assert not known_after(tools=[WEATHER], nextCursor="more")
    assert known_after(tools=[WEATHER])
    proxy.answer({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
    assert proxy.exchange.session.tools_for(valid) is None


def test_pages_that_go_in_a_circle_end():
    def walk(cursor):
        listing = Listing(read_message(encode(call(1, "get_weather"))))
        page = read_message(encode(response(0, tools=[WEATHER], nextCursor=cursor)))
        return listing.take(page) or listing.take(page)

    assert list(walk("").specs) == ["get_weather"]
    with pytest.raises(ListingError, match="do not end"):
        walk("again")


@SEEDED
@given(JSON, JSON, st.sampled_from(["get_weather", "getWeather", ""]))
def test_every_call_is_passed_on_or_answered(arguments, extra, name):
    forwarding = Proxy().send(request(1, "tools/call", name=name, arguments=arguments, _meta=extra))
    assert (forwarding.to_server is None) != (forwarding.to_host is None)
    assert json.loads(forwarding.to_server or forwarding.to_host)["id"] == 1


@SEEDED
@given(st.dictionaries(st.text('ab"\\', max_size=2), JSON, max_size=4), JSON, st.sampled_from([None, 1]))
def test_splicing_agrees_with_a_parser(document, value, indent):
    raw = json.dumps(document, indent=indent, ensure_ascii=False).encode()
    assert json.loads(raw_json.with_member(raw, "a", raw_json.dump(value))) == document | {"a": value}
    assert {key: json.loads(raw_json.member(raw, key)) for key in document} == document


@SEEDED
@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.integers(0, 70), max_size=8))
def test_events_are_found_however_the_stream_is_cut(newline, cuts):
    stream = b": hello||id: 1|data: {|data: }||event: message|data:2||".replace(b"|", newline)
    edges = [0, *sorted(cuts), len(stream)]

    async def chunks():
        for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
            yield stream[start:end]

    async def read():
        return [event async for event in read_events(chunks())]

    events = asyncio.run(read())
    assert b"".join(events) == stream
    assert [data for event in events if (data := event_field(event, b"data"))] == [b"{\n}", b"2"]


def test_rules_work_from_the_calls_of_the_connection():
    once = "!calls.exists(c, c.tool == 'cancel' && !c.failed)"
    policy = Policy(
        records={"order": {"lookup": "get_order", "key": "order"}},
        rules=[{"tools": "cancel", "given": {"order": "args.order"}, "require": f"order.open && {once}"}],
    )
    tools = [tool(name, ("order",), order="string") for name in ("get_order", "cancel")]
    proxy, other = Proxy(tools, policy=policy), Proxy(tools)
    other.exchange.session.judge = proxy.exchange.session.judge
    other.exchange.session.name = "other"
    assert 'Call get_order(order="a") first' in proxy.refusal(call(1, "cancel", order="a"))
    assert proxy.passes(call(2, "get_order", order="a"))
    proxy.answer(response(2, content=[{"type": "text", "text": '{"open": true}'}]))
    assert other.refusal(call(3, "cancel", order="a"))
    assert proxy.passes(call(3, "cancel", order="a"))
    assert proxy.refusal(call(4, "cancel", order="a")), "the first is still under way"
    proxy.answer(response(3, content=[{"type": "text", "text": "Permission denied."}], isError=True))
    assert proxy.passes(call(5, "cancel", order="a"))


def walked(known, *pages):
    listing = Listing(read_message(encode(call(1, "get_weather"))), known)
    for number, page in enumerate(pages, 1):
        more = {"nextCursor": str(number)} if number < len(pages) else {}
        tools = listing.take(read_message(encode(response(listing.request().id, tools=page, **more))))
    return tools


def test_a_list_of_the_same_bytes_is_not_read_again():
    known = walked(None, [WEATHER], [tool("get_status")])
    again = walked(walked(known, [WEATHER], [tool("get_status")]), [WEATHER], [tool("get_status")])
    assert again.specs is known.specs
    assert again is not known


@pytest.mark.parametrize("pages", ["a", "ac", "cb", "abc", "ba"])
def test_a_list_that_differs_on_any_page_is_read_afresh(pages):
    known = walked(None, [tool("a")], [tool("b")])
    assert list(walked(known, *([tool(name)] for name in pages)).specs) == list(pages)
