"""`refraction demo`: a repair, a refused guess, a made-up id and a rule, on the built-in catalogs."""

import json
from importlib.util import find_spec

import typer

from refraction.api.functions import refract
from refraction.api.result import Result
from refraction.cli.inputs import JsonOption
from refraction.cli.output import print_result, say, say_text
from refraction.model.policy import Policy
from refraction.model.values import Json

app = typer.Typer()

DEMO = (
    'var1 = SkyCrapperSearchAirport(query="New York")',
    'var2 = SkyScrapperSearchAirport(query="London")',
    'var3 = SkyScrapperFlightSearch(originalSkyId="$var1.skyId$", destinationSkyId="$var2.skyId$", '
    'originEntityId="$var1.entityId$", destinationEntityId="$var2.entityId$")',
    'var45 = TripadvisorSearchLocation(query="London")',
    'var5 = TripadvisorSearchHotels(geoId="$var4.ID$", checkIn="2024-08-15", checkOut="2024-08-18")',
)


@app.command()
def demo(as_json: JsonOption = False) -> None:
    repair = refract(DEMO, "builtin:travel")
    if as_json:
        print_result(repair, as_json=True)
        return
    say("1. A repair. Four slips in this plan are mended, and the date that nothing gives is asked for.", "")
    print_result(repair)
    _refused_guess()
    _made_up_id()
    _rule()


def _refused_guess() -> None:
    call = "close_ticket(ticket_id=4711)"
    _show(
        "2. A refused guess. The only tool that fits would erase the ticket.", call, refract(call, "builtin:helpdesk")
    )


def _made_up_id() -> None:
    messages = [
        {"role": "user", "content": "I am member M-2041, and I would like to borrow Emma."},
        *_exchange("searchBooks", {"title": "Emma"}, {"books": [{"id": "bk_7Q2M9X41", "title": "Emma"}]}),
    ]
    call = 'createLoan(bookId="bk_7Q2M9X14", memberId="M-2041")'
    result = refract(call, "builtin:library", messages=messages)
    _show("3. A made-up id. The call fits its schema, but the search returned another book.", call, result)


def _rule() -> None:
    title = "4. A rule. Only a librarian may cancel an overdue loan, and this one was never looked up."
    if find_spec("cel_expr_python"):
        policy = Policy.load("builtin:library")
    else:
        title = "4. A rule. A loan must be looked up before it is cancelled. The extra `rules` adds rules on its state."
        policy = Policy(ordering=(("getLoan", "cancelLoan"),), insert_calls=False)
    call, messages = "cancelLoan(loanId=4711)", [{"role": "user", "content": "Cancel loan 4711."}]
    member = {"role": "member", "today": "2031-02-01"}
    _show(title, call, refract(call, "builtin:library", messages=messages, context=member, policy=policy))


def _exchange(tool: str, arguments: Json, result: Json) -> list[Json]:
    call = {"id": "call_1", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    answer = {"role": "tool", "tool_call_id": "call_1", "content": json.dumps(result)}
    return [{"role": "assistant", "tool_calls": [call]}, answer]


def _show(title: str, call: str, result: Result) -> None:
    say("", title, "", f"  {call}", "", "The model is told:")
    say_text(result.tool_errors()[0]["content"])
    say(f"status: {result.status}")
