from refraction.history.kept import Book, KeptCall


def judged(at, token=None):
    call = KeptCall("pay", {"amount": 100}, "call_1", "mark")
    call.time = at
    if token:
        call.token = token
    return call


def test_one_call_that_two_processes_judge_at_once_counts_twice():
    own, foreign = judged(1000.0), judged(1000.0, token="other-process")
    assert Book([own]).reserved_as(judged(1000.01)) is own
    assert Book([foreign]).reserved_as(judged(1000.01)) is None
    assert Book([foreign]).reserved_as(judged(1005.0)) is foreign
