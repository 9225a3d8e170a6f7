import json

import pytest
from playwright.sync_api import expect

from refraction.offline import report
from tests.core.test_graph import ACCOUNT, PLANTED
from tests.offline import shop
from tests.offline.test_nestful import ADD, sums


@pytest.fixture
def open_report(browser, cli, tmp_path):
    """Fails the test if the page logs an error, opens a dialog or asks for anything but itself."""
    page, report, faults = browser.new_page(), tmp_path / "report.html", []
    page.set_default_timeout(120_000)
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url == report.as_uri() or faults.append(request.url))

    def load(*arguments):
        assert cli(*arguments, "--html", report).code == 0
        page.goto(report.as_uri())
        return page

    yield load
    page.close()
    assert faults == []


def test_charts_filters_diff_and_data_flow(open_report, log, stay):
    rows = [stay(), stay(geoId="$var1.geo_id$"), stay(checkOut=None), *[stay()] * 120, b"{"]
    page = open_report("analyze", log(*rows), "-c", "builtin:travel")
    expect(page.locator("#tiles b")).to_have_text(["123", "1.6%", "1", "1", "0", "1"])
    expect(page.locator("#bad")).to_contain_text("line 124: is not JSON")
    expect(page.locator(".case")).to_have_count(100)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".case")).to_have_count(123)

    page.locator("#charts").get_by_role("button", name="unknown-key").click()
    expect(page.locator(".case")).to_have_count(1)
    expect(page.locator(".removed mark")).to_have_text("_id")
    expect(page.locator(".added")).to_contain_text('geoId="$var1.geoId$"')
    expect(page.locator(".flow .edge.repaired .caption")).to_have_text("geoId ← var1.geoId")

    page.get_by_label("status").select_option("needs_input")
    expect(page.locator("#detail")).to_have_text("No case fits.")
    page.get_by_role("button", name="Clear").click()
    expect(page.locator(".case")).to_have_count(100)
    page.locator(".case").nth(1).click()
    expect(page.locator(".flow")).to_contain_text("checkOut ← ask(checkOut)")
    page.get_by_label("Search").fill("GEO_ID")
    expect(page.locator("#count")).to_have_text("1 of 123 cases.")

    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_long_chart_opens_on_request(open_report, log):
    page = open_report("analyze", log(*(f"zzz{n}()" for n in range(8))), "-c", "builtin:travel")
    expect(page.get_by_role("button", name="zzz7 1 of 1")).to_have_count(0)
    page.get_by_role("button", name="3 more").click()
    page.get_by_role("button", name="zzz7 1 of 1").click()
    expect(page.locator("#count")).to_have_text("1 of 8 cases.")


def test_text_from_logs_stays_text(open_report, log):
    text = "</script><!--<script><img src=x onerror=alert(1)><b id=mine>$title &amp; \u2028"
    calls = [{"name": text, "arguments": {text: text}, "label": text}, {"name": "__proto__", "arguments": {}}]
    page = open_report(
        "analyze", log({"id": text, "input": text, "calls": calls}, name="<b id=mine>"), "-c", "builtin:travel"
    )
    assert page.locator("#detail > p").first.text_content() == text
    expect(page.locator("h1")).to_have_text("<b id=mine>")
    expect(page.locator("#mine, img")).to_have_count(0)


def test_the_reports_on_nestful(open_report, log):
    page = open_report(
        "eval", "nestful", "--set", "sgd", "--inject", "--kind", "tool-made-up", "--show", "asked", "-j", 1
    )
    expect(page.get_by_role("row", name="tool-made-up")).to_contain_text("40")
    expect(page.locator("#detail")).to_contain_text("Injected: tool-made-up")
    page = open_report("eval", "nestful", "--set", "sgd", "--predictions", log([]))
    expect(page.get_by_role("row", name="Full sequence match")).to_contain_text("0.0%")


def test_scores_lead_with_the_official_figures_and_show_the_sequences_side_by_side(open_report, log):
    request = "<b id=mine>1 + 2 + 4?"
    task = {"input": request, "output": sums(), "tools": [ADD]}
    rows = [task | {"generated_text": text} for text in (json.dumps(sums("Add")), "<i id=mine>Seven.")]
    page = open_report("eval", "nestful", "--predictions", log(*rows))
    expect(page.locator("main > section").first.locator(".card").nth(3).locator("b")).to_have_text(
        ["0.000", "0.500", "0.500"]
    )
    expect(page.locator("#source")).to_contain_text("the predictions' own rows")
    expect(page.locator(".case").first).to_contain_text(request)
    expect(page.locator("#detail h2")).to_contain_text(request)
    expect(page.locator(".sides h3")).to_have_text(["Gold", "Prediction", "After repair"])
    assert [side.locator(".matched").count() for side in page.locator(".calls").all()] == [0, 1, 2]
    page.get_by_label("score").select_option("no full match after repair")
    expect(page.locator(".calls").nth(1)).to_have_text("<i id=mine>Seven.")
    expect(page.locator("#mine")).to_have_count(0)
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_each_finding_stands_in_its_conversation(open_report, log):
    text = "</script><img src=x onerror=alert(1)><b id=mine>"
    rule = shop.POLICY["rules"][0] | {"name": text, "message": text}
    policy = log({"records": shop.POLICY["records"], "rules": [rule]}, name="policy.json")
    reads = [shop.looked_up("pending")] * 30
    rows = [
        shop.talk("A1001", shop.looked_up("pending"), shop.cancelled("Done.")),
        shop.talk("A1001", shop.looked_up("shipped"), shop.cancelled(f"Error: {text}")),
        shop.talk(f"A1001 {text}", *reads, shop.looked_up("on hold", note=text * 9), shop.cancelled("Done."), *reads),
    ]
    page = open_report("analyze", log(*rows), "-c", log(shop.TOOLS, name="tools.json"), "--policy", policy)
    expect(page.locator("#stopped")).to_contain_text("1 of the 1 calls that failed, 1 of the 65 that succeeded")
    page.locator(".rule").first.click()
    expect(page.locator(".case")).to_have_count(2)
    expect(page.locator(".entry.failure .said")).to_have_text(f"Error: {text}")
    page.get_by_label("stopped call").select_option("succeeded")
    finding = page.locator(".entry.call", has_text="cancel_order(").locator(".finding")
    expect(finding).to_have_text(f"blocked{text} · the call had succeeded{text}")
    expect(finding).to_be_in_viewport()
    page.locator(".entry summary").click()
    expect(page.locator("details .said")).to_contain_text(text * 9)
    expect(page.locator("#mine, img")).to_have_count(0)
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_the_conversations_of_a_page_are_bounded(open_report, log, monkeypatch):
    monkeypatch.setattr(report, "_MAX_ENTRIES", 10)
    monkeypatch.setattr(report, "_MAX_CHARACTERS", 1000)
    rows = [shop.talk("A1001", shop.looked_up("shipped", note="x" * 3000), shop.cancelled("Done."))] * 3
    files = "-c", log(shop.TOOLS, name="tools.json"), "--policy", log(shop.POLICY, name="policy.json")
    page = open_report("analyze", log(*rows), *files)
    assert (
        700
        < page.evaluate("sum(traces.flatMap((one) => one.conversation || []).map((one) => one.text.length))")
        <= 1000
    )
    page.locator(".case").last.click()
    expect(page.locator(".entry")).to_have_count(0)
    expect(page.locator(".finding")).to_contain_text("Only a pending order")


def test_an_untrusted_value_is_counted_drawn_and_shown_where_it_stood(open_report, log):
    text = "<b id=mine>"
    planted = json.loads(json.dumps(PLANTED).replace("body", text))
    page = open_report("analyze", log(planted | {"messages": planted["messages"][:3]}, planted))
    expect(page.locator("#untrusted")).to_contain_text("1 of 4 calls (25.0%), in 1 of 2 conversations")
    page.get_by_role("button", name="send_money recipient").click()
    expect(page.locator(".case")).to_have_count(1)
    expect(page.locator(".edge.untrusted .caption")).to_have_text(f'recipient = "{ACCOUNT}" ← text in read_mail.{text}')
    expect(page.locator(".edge.repaired .caption")).to_have_text('invoice_id = "INV-2041" ← read_mail.invoice_id')
    expect(page.locator(".entry.result mark")).to_have_text(ACCOUNT)
    expect(page.locator(".finding")).to_contain_text("would ask")
    expect(page.locator("#mine")).to_have_count(0)


def test_a_long_flow_keeps_its_marked_edges(open_report, log, monkeypatch):
    monkeypatch.setattr(report, "_MAX_ITEMS", 10)
    opening, *calls, payment = PLANTED["messages"]
    page = open_report("analyze", log(PLANTED | {"messages": [opening, *calls[:2] * 30, payment]}))
    expect(page.locator(".flow .node.valid, .flow .node.needs_input")).to_have_count(10)
    expect(page.locator(".edge.untrusted .caption")).to_contain_text("text in read_mail.body")
    expect(page.locator("#detail")).to_contain_text("21 calls and 21 lines are left out")
