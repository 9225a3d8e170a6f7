from refraction.history.tracked import CallLog, TrackedCall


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
