"""Labels, keys, order, missing steps and the memory."""

import pytest

from refraction import Mapping, Policy, refract
from tests.core.world import BOOK, CATALOG, FROM, TEXT, TO, TRAINS, TRIP, lines, one, record, repair, tool, trip


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("var2 =", "var72 ="),
        ("var2 =", "result ="),
        ("var2 =", "var5 ="),
        ("var1 =", "var0 ="),
        ("var2 = ", ""),
        ("var2 =", "var1 ="),
        ("$var2.", "$var9."),
        ("$var2.", "$var_2."),
        ("$var2.", "$var3."),
        ("$var3.trains", "$var1.trains"),
        ("$var2.stationId", "$var2.station_id"),
        ("$var2.stationId", "$var2.statonId"),
        ("$var2.stationId", "$var2.id"),
        ("$var2.stationId", "$var2.destinationStationId"),
        ("$var2.stationId", "$var2.data.stationId"),
        ("$var2.stationId", "$var2.stationId.value"),
        ("$var2.stationId$", "$var2.stationId"),
        ("$var2.stationId$", "{{var2.stationId}}"),
        ("$var2.stationId$", "${var2.stationId}"),
        ("$var2.stationId$", "var2.stationId"),
        ("$var3.trains[0].trainId$", "{{ var3.trains[0].trainId }}"),
        ("trains[0].trainId", "train[0].id"),
        (', destinationStationId="$var2.stationId$"', ""),
    ],
)
def test_a_slip_is_undone(old, new):
    result = repair(*trip(old, new))
    assert result.status == "repaired"
    assert [(call.label, call.arguments) for call in result.calls] == [
        (step.label, step.arguments) for step in repair(*TRIP).parsed
    ]


def test_a_producer_is_moved_before_its_reader():
    result = repair(FROM, TRAINS, BOOK, TO)
    assert (result.status, lines(result), [edit.grade for edit in result.edits]) == ("repaired", TRIP, ["safe"])
    assert [call.step for call in result.calls] == [0, 3, 1, 2]
    assert not repair(FROM, TRAINS, TO, policy=Policy(reorder=False)).runnable


def test_moving_a_call_past_a_destructive_one_is_confirmed():
    assert repair(FROM, TRAINS, 'var7 = void_ticket(ticket="T")', TO).status == "needs_input"


@pytest.mark.parametrize("slip", ["{{var2.stationId}}", "$var2.stationId"])
def test_a_miswritten_reference_to_a_later_or_missing_step_is_not_passed_as_text(slip):
    trains = TRAINS.replace("$var2.stationId$", slip)
    assert lines(repair(FROM, trains, TO)) == [FROM, TO, TRAINS]
    assert not repair(FROM, trains).runnable


def test_the_bare_uses_of_a_dangling_label_are_repaired_with_it():
    result = repair(FROM, 'send_note(recipient="$station.stationId$", text="See $station$")')
    assert result.calls[1].arguments == {"recipient": "$var1.stationId$", "text": "See $var1$"}


def test_both_ends_of_a_round_trip_may_read_one_label():
    result = repair(FROM, TRAINS.replace("$var2.stationId$", "$var1.statonId$"))
    assert (result.status, result.calls[1].arguments["destinationStationId"]) == ("repaired", "$var1.stationId$")


def test_a_misspelt_key_is_not_copied_to_a_missing_argument():
    result = repair(FROM, TO, 'var3 = search_trains(originStationId="$var1.station$", date="2031-05-04")')
    assert result.calls[2].arguments["destinationStationId"] == "$var2.stationId$"


def test_a_cycle_never_runs():
    result = repair('a = find_station(town="$b.place.name$")', 'b = find_station(town="$a.place.name$")')
    assert not any(call.runnable for call in result.calls)


def test_a_missing_step_is_inserted_and_not_replaced_by_its_twin():
    result = repair(FROM, TRAINS)
    assert lines(result) == [FROM, 'var2 = find_station(town="$town$")', TRAINS]
    assert [call.status for call in result.calls] == ["valid", "needs_input", "needs_input"]
    answered = result.answer({question.id: question.kind == "confirm" or "York" for question in result.questions})
    assert (answered.status, lines(answered)) == ("repaired", [FROM, TO, TRAINS])
    assert not repair(FROM, TRAINS, policy=Policy(insert_calls=False)).runnable


def test_opposite_roles_never_share_a_source_unattended():
    for slip in ("$var9.stationId$", "$elsewhere.stationId$"):
        assert not repair(FROM, TRAINS.replace("$var2.stationId$", slip)).runnable
    assert not repair(FROM, 'var2 = search_trains(originStationId="$var1.stationId$", date="2031-01-01")').runnable


def test_two_producers_that_fit_alike_are_a_question_for_every_reader():
    notes = [f'send_note(recipient="{name}", text="$var9.stationId$")' for name in "ab"]
    first = repair(FROM, TO, *notes)
    assert [call.status for call in first.calls] == ["valid", "valid", "needs_input", "needs_input"]
    second = first.answer({first.questions[-1].id: False})
    assert {first.calls[2].arguments["text"], second.calls[2].arguments["text"]} == {
        "$var1.stationId$",
        "$var2.stationId$",
    }
    assert second.answer({second.questions[0].id: True}).status == "repaired"


def test_a_later_label_shadows_an_earlier_one():
    result = repair(
        FROM, 'var1 = get_booking(booking_id="$var1.stationId$")', 'send_note(recipient="a", text="$var1.state$")'
    )
    assert (result.status, result.issues) == ("valid", [])


def test_a_key_of_a_shadowed_step_gives_the_later_step_a_new_label():
    result = repair(
        FROM, 'var1 = get_booking(booking_id="B")', 'send_note(recipient="$var1.stationId$", text="$var1.state$")'
    )
    assert lines(result)[1:] == [
        'var2 = get_booking(booking_id="B")',
        'send_note(recipient="$var1.stationId$", text="$var2.state$")',
    ]


def test_references_inside_text_and_lists_are_repaired():
    result = repair(
        FROM, 'var2 = book_train(trainId="T $var1.zoen$/$var1.zone$", traveller="$var1$", extras=["$var7.place.name$"])'
    )
    assert result.calls[1].arguments == {
        "trainId": "T $var1.zone$/$var1.zone$",
        "traveller": "$var1$",
        "extras": ["$var1.place.name$"],
    }


def test_the_closing_result_step_is_no_tool_but_its_references_are_repaired():
    assert lines(repair(FROM, 'var_result(id="$var1.stationID$")'))[1] == 'var_result(id="$var1.stationId$")'


@pytest.mark.parametrize(
    "text",
    [
        "$5 or $6",
        "$1.50-$2.75",
        "echo $HOME/$USER $$",
        "$x^2$ and $x_1$",
        "$a$",
        "\\$var9.key$",
        "cp $stem.$ext",
        "var1",
        "var1.txt",
    ],
)
def test_other_dollars_stay_text(text):
    assert refract([FROM, one("send_note", recipient="a", text=text)], CATALOG).status == "valid"


def test_references_are_off_without_labels_or_memory_unless_the_policy_says():
    note = one("send_note", recipient="a", text="$var1.key$")
    assert refract(note, CATALOG).status == "valid"
    assert refract(note, CATALOG, policy=Policy(references=True)).status == "needs_input"
    assert refract({**note, "label": "var2"}, CATALOG, policy=Policy(references=False)).status == "valid"


def test_a_tool_with_no_output_schema_admits_any_key():
    assert repair("a = lock_locker(locker=1)", 'find_station(town="$a.any.key[3]$")').status == "valid"


@pytest.mark.parametrize("value", ['"$var1.stationId$"', '["$var1.zone$"]'])
def test_a_reference_of_another_type_only_warns(value):
    result = repair(FROM, f"lock_locker(locker={value})")
    assert (result.status, [issue.code for issue in result.issues]) == ("valid", ["reference-type"])


def test_a_key_about_something_else_is_confirmed():
    specs = [tool("book", record(), record(name=TEXT, isbn=TEXT)), tool("greet", record(name=TEXT))]
    assert refract(["a = book()", 'greet(name="$a.author.name$")'], specs).status == "needs_input"


def test_keys_are_checked_against_the_real_values_in_memory():
    memory = {"$var1": {"trains": [{"trainId": "a"}, {"trainId": "b"}], "best": [{"code": "c"}]}}

    def read(reference):
        result = repair(f'get_booking(booking_id="{reference}")', memory=memory)
        return result.status, result.calls[0].arguments["booking_id"]

    assert read("$var1.best.code$") == ("valid", "$var1.best.code$")
    assert read("$var1.train[1].trainId$") == ("repaired", "$var1.trains[1].trainId$")
    assert read("$var1.trains.trainId$")[0] == read("$var1.trains[2].trainId$")[0] == "needs_input"


def test_a_missing_argument_comes_from_memory_by_name():
    result = refract(one("find_station"), CATALOG, memory={"town": "Bath", "other": 1})
    assert (result.status, result.calls[0].arguments) == ("repaired", {"town": "$town$"})
    assert result.to_native() == one("find_station", town="Bath")
    assert "Bath" not in result.feedback()


def test_memory_about_another_thing_is_not_used():
    memory = {"var1": {"recipient": "ann", "text": "for Ann only"}}
    kinds = [
        refract(one("send_note", recipient=name), CATALOG, memory=memory).questions[0].kind for name in ("ann", "bob")
    ]
    assert kinds == ["confirm", "ask"]


def test_a_declared_mapping_supplies_an_argument_or_a_call():
    mappings = [Mapping("zone", "locker", "find_station", "lock_locker")]
    assert not repair(FROM, "lock_locker()").runnable
    result = repair(FROM, "lock_locker()", mappings=mappings)
    assert (result.status, lines(result)[1]) == ("repaired", 'lock_locker(locker="$var1.zone$")')
    inserted = repair("lock_locker()", mappings=mappings)
    assert [call.name for call in inserted.calls] == ["find_station", "lock_locker"]
    assert inserted.calls[1].arguments == {"locker": f"${inserted.calls[0].label}.zone$"}


def test_an_identifier_is_looked_up_but_a_date_is_asked_for():
    result = repair("var1 = search_trains()")
    assert [call.name for call in result.calls] == ["find_station", "find_station", "search_trains"]
    assert [question.id for question in result.questions if question.kind == "ask"] == ["town", "town_2", "date"]


def test_a_role_of_two_words_reads_what_its_other_end_does():
    def spec(name, takes, gives):
        inputs, outputs = ({key: {"type": "string"} for key in keys} for keys in (takes, gives))
        schema = {"type": "object", "properties": inputs, "required": takes}
        return {"name": name, "inputSchema": schema, "outputSchema": {"type": "object", "properties": outputs}}

    tools = [
        spec("geocode", ["query"], ["place_id"]),
        spec("find_stand", ["query"], ["standCode"]),
        spec("search_cab", ["pick_up_place_id", "drop_off_place_id"], []),
    ]
    lines = ['var1 = geocode(query="A")', 'var2 = find_stand(query="B")', 'var3 = find_stand(query="C")']
    last = refract([*lines, 'var4 = search_cab(drop_off_place_id="$var3.standCode$")'], tools).calls[-1]
    assert not last.runnable or last.arguments["pick_up_place_id"] == "$var2.standCode$"
