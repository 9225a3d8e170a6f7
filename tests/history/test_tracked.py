from refraction.history.failures import as_refusal
from refraction.history.history import framework_history
from refraction.history.tracked import CallLog, TrackedCall, message_calls
from tests.runtime.ledger.bank import HELLO, reply, result


def judged(at, token=None):
    call = TrackedCall("pay", {"amount": 100}, "call_1", "mark")
    call.time, call.position = at, "here"
    if token:
        call.token = token
    return call


def test_one_call_that_two_processes_judge_at_once_counts_twice():
    own, foreign = judged(1000.0), judged(1000.0, token="other-process")
    assert CallLog([own]).reservation_of(judged(1000.01)) is own
    assert CallLog([foreign]).reservation_of(judged(1000.01)) is None
    assert CallLog([foreign]).reservation_of(judged(1005.0)) is foreign


def test_a_late_refusal_gives_the_ordinals_that_a_fresh_reading_does():
    said, other = reply(5, call_id="same"), reply(6)
    start = [HELLO, said, other, result(other, "sent")]
    later = [*start, (last := reply(7)), result(last, "sent"), result(said, as_refusal("It is over the limit."))]
    earlier = framework_history(start)
    assert len(message_calls(earlier, bool, "chat", with_ids=True).calls) == 2
    resumed = earlier.followed_by(framework_history(later).events[len(earlier.events) :])
    resumed.share_reading(earlier)
    found, fresh = (message_calls(one, bool, "chat", with_ids=True) for one in (resumed, framework_history(later)))
    assert found.counts == fresh.counts
    assert [one.call.args["amount"] for one in found.calls] == [6, 7]
