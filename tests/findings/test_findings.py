"""The findings that read origins. Each fault stands beside a right call that looks like it."""

import pytest

from refraction import refract
from tests.history.shop import codes, did, says, tool, user

TOOLS = [
    tool("read_file", path="string"),
    tool("write_file", path="string", content="string"),
    tool("edit_file", path="string", old="string", new="string"),
    tool("move_file", source_path="string", target_path="string"),
    tool("fetch", url="string"),
    tool("post_message", text="string"),
    tool("list_loans", cursor_="string"),
    tool("get_loan", loan_id={}),
    tool("renew_loan", loan_id={}),
    tool("fine_member", member_id={}),
    tool("set_mentor", member_id={}, mentor_id={}),
    tool("get_page", slug="string"),
    tool("update_page", slug="string", text_="string", etag_="string", version_={}, token_="string"),
    tool("restore_page", slug="string", version={}),
    tool("book_room", day="string", birth_date_="string"),
    tool("log_expense", day="string"),
    tool("create_product", product="object"),
    tool("create_order", order="object"),
]


def judged(written, *messages, said="Go on."):
    return refract(written, TOOLS, messages=[user(said), *messages])


def found(written, *messages, **options):
    return codes(judged(written, *messages, **options))


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("/home/mkowalsky/site/a.txt", "/home/mkowalski/site/a.txt"),
        ("/home/mkowalski/site/fixtrues/a.txt", "/home/mkowalski/site/fixtures/a.txt"),
        ("C:\\Users\\jlindqvst\\a.txt", "C:\\Users\\jlindqvist\\a.txt"),
        ("/home/mkowalski/site/fixture/a.txt", None),
        ("/home/mkowalski/site/fixtures2/a.txt", None),
        ("/home/mkowalski/site/mixtures/a.txt", None),
        ("/home/mkowalski/site/docs/a.txt", None),
        ("/home/mkowalski/site/fixtrues", None),
    ],
)
def test_a_slip_in_a_path_is_no_sibling(path, meant):
    listed = did("read_file", {"roots": ["/home/mkowalski/site/fixtures", "C:\\Users\\jlindqvist"]}, path="roots")
    result = judged(says("write_file", path=path, content="x"), *listed)
    assert [(issue.code, issue.expected) for issue in result.issues] == [("miscopied-value", meant)] * bool(meant)
    assert result.edits == []


def test_a_slip_is_not_made_right_by_the_error_that_echoes_it():
    missing = did("read_file", "Error: no such file: /srv/tvanrooy/a", path="/srv/tvanrooy/a")
    written = says("write_file", path="/srv/tvanrooy/b", content="x")
    assert found(written, *missing, said="Work in /srv/tvanrooij and /srv/tvanroy") == ["miscopied-value"]


def test_a_file_may_be_renamed_to_mend_its_spelling():
    moved = says("move_file", source_path="/srv/kubernets.md", target_path="/srv/kubernetes.md")
    assert found(moved, said="Mend the name of /srv/kubernets.md") == []


def test_a_narrow_space_in_a_name_is_told():
    listed = did("read_file", "Shot at 9.41\u202fAM.png", path="/shots")
    result = judged(says("read_file", path="/shots/Shot at 9.41 AM.png"), *listed)
    assert result.issues[0].expected == "/shots/Shot at 9.41\u202fAM.png"


def test_a_signature_in_a_link_must_be_whole():
    link = "https://files.example/x?sig=a8Fk20LmQ7zR51tYc9Wd&page=1"
    assert found(says("fetch", url=link.replace("Q7z", "Qz")), said=link) == ["miscopied-value"]
    assert found(says("fetch", url=link.replace("page=1", "page=2")), said=link) == []


def test_an_id_must_not_be_cut_short_unless_it_was_given_so():
    listed = did("list_loans", [{"id": "0b7d4c55-9a3e-4d8f-b6c1-e406f1c2a9e0"}])
    assert found(says("renew_loan", loan_id="0b7d4c55"), *listed) == ["miscopied-value"]
    assert found(says("renew_loan", loan_id="0b7d4c55"), *listed, said="Renew 0b7d4c55.") == []


@pytest.mark.parametrize(
    ("written", "runs"),
    [
        (says("get_loan", loan_id="3310.20418"), True),
        (says("get_loan", loan_id="NORTH-58120"), True),
        (says("get_loan", loan_id="NORTH-58121"), False),
        (says("list_loans", cursor="b2Zmc2V0PTIw"), True),
        (says("list_loans", cursor="b2Zmc2V0PTQw"), False),
        (says("list_loans", cursor="0"), True),
        (says("create_product", product={"sku": "MUG-204"}), True),
        (says("create_order", order={"lines": [{"sku": "MUG-204"}]}), False),
    ],
)
def test_an_id_may_be_put_together_or_new(written, runs):
    listed = did("list_loans", {"branch": "NORTH", "serial": 58120, "doc": "3310.20418v3", "next": "b2Zmc2V0PTIw"})
    assert found(written, *listed) == ([] if runs else ["unseen-id"])


LOAN = {"loan_id": 70412, "member_id": 55019, "mentor_id": 55877}


@pytest.mark.parametrize(
    ("written", "record", "meant"),
    [
        (says("fine_member", member_id=70412), LOAN, "55019"),
        (says("fine_member", member_id=70412), {"id": 70412, "member_id": 55019}, "55019"),
        (says("fine_member", member_id="ln_70412"), {"a_id": "ln_70412", "member_id": "mb_55019"}, "mb_55019"),
        (says("renew_loan", loan_id=412), {"id": 9070412, "number": 412}, "9070412"),
        (says("fine_member", member_id=55877), LOAN, None),
        (says("set_mentor", member_id=55877, mentor_id=55019), {"member_id": 55019, "mentor_id": 55877}, None),
        (says("fine_member", member_id="mb_1"), {"loan_id": "mb_1", "member_id": "mb_2"}, None),
        (says("fine_member", member_id=70412), {"loan_id": 70412}, None),
        (says("renew_loan", loan_id=70412), {"id": 70412, "member_id": 55019}, None),
    ],
)
def test_an_id_of_another_kind_is_told_from_one_in_another_role(written, record, meant):
    result = judged(written, *did("list_loans", [record]))
    assert [(issue.code, issue.expected) for issue in result.issues] == [("wrong-kind-id", meant)] * bool(meant)


def test_a_read_with_another_kind_of_id_only_warns():
    result = judged(says("get_loan", loan_id="mb_5"), *did("list_loans", [{"loan_id": "ln_7", "member_id": "mb_5"}]))
    assert (result.status, codes(result, "warning")) == ("valid", ["wrong-kind-id"])


def page(slug, **fields):
    return did("get_page", {"slug": slug, **fields}, slug=slug)


def test_a_version_is_stale_once_it_is_replaced():
    said = "Edit home and help."
    history = [*page("home", version=3), *page("help", version=3)]
    history += did("update_page", {"version": 4}, slug="home", version=3, text="a")
    stale = judged(says("update_page", slug="home", version=3, text="b"), *history, said=said)
    assert [(issue.code, issue.expected) for issue in stale.issues] == [("stale-value", "4")]
    assert found(says("update_page", slug="home", version=4, text="b"), *history, said=said) == []
    assert found(says("update_page", slug="help", version=3, text="b"), *history, said=said) == []
    assert found(says("restore_page", slug="home", version=3), *history, said=said) == []


def test_the_etag_of_another_thing_replaces_none():
    history = [*did("list_loans", {"etag": "c41f09"}), *page("help", etag="77ab10")]
    assert found(says("update_page", slug="home", etag="c41f09"), *history, said="home, help") == []


def test_an_etag_is_stale_once_another_is_read():
    history = [*page("home", etag="c41f09"), *page("help", etag="77ab10")]
    assert found(says("update_page", slug="home", etag="c41f09"), *history, said="home, help") == []
    history += page("home", etag="d90e22")
    assert found(says("update_page", slug="home", etag="c41f09"), *history, said="home, help") == ["stale-value"]


@pytest.mark.parametrize(
    ("written", "said", "runs"),
    [
        (says("book_room", day="2029-05-02"), "For 2 May", False),
        (says("book_room", day="2031-05-02"), "For 2 May", True),
        (says("book_room", day="2032-01-02"), "For January", True),
        (says("book_room", day="2029-05-02"), "Enter my stay of May 2029", True),
        (says("book_room", day="2031-05-02", birth_date="2029-01-01"), "She turned two on New Year's Day", True),
        (says("book_room", day="2030-12-30"), "Enter the stay of New Year's Eve", True),
        (says("log_expense", day="2030-12-02"), "Last December", True),
    ],
)
def test_a_booking_is_not_for_a_year_that_has_passed(written, said, runs):
    today = {"role": "system", "content": "Today is 3 March 2031."}
    assert found(written, today, said=said) == ([] if runs else ["past-year"])


SOURCE = "import os\n\ndef load():\n    return os.listdir()\n\ndef save():\n    pass\n\ndef main():\n    load()\n"
NUMBERED = "".join(f"{number:6}\u2192{line}\n" for number, line in enumerate(SOURCE.splitlines(), 1))


@pytest.mark.parametrize(
    ("read", "content", "runs"),
    [
        (SOURCE, "import os\n# ...\ndef main():\n    save()\n", False),
        (SOURCE, "import os\n# Rest bleibt unver\u00e4ndert\ndef main():\n    save()\n", False),
        (NUMBERED, "import sys\n\ndef load():\n    return os.listdir()\n# (existing code)\n", False),
        (SOURCE, SOURCE.replace("def save", "# The same as load, for now...\ndef save"), True),
        (SOURCE, "import os\n\ndef load():\n    return []\n\n# ... rest of the file ...\n", False),
        (SOURCE, "import os\n\ndef main():\n    # Update the existing row\n    load()\n", True),
        ('MASK = "***"\nn = 1\n', 'MASK = "***"\nn = 2\n', True),
        (SOURCE, SOURCE.replace("pass", "..."), True),
        (NUMBERED, NUMBERED.replace("pass", "load()"), False),
        (NUMBERED, SOURCE, True),
        ("Steps\n\nDo these.\n\nAll of them.\n1: a\n2: b\n3: c\n", "1: a\n2: b\n3: d\n", True),
        ("KEY=sk-****91ab\nMODE=a\n", "KEY=sk-****91ab\nMODE=b\n", False),
        ('{\n "password": "<redacted>",\n "n": 1\n}', '{\n "password": "<redacted>",\n "n": 2\n}', False),
        ("/****** Title ******/\nint a;\n", "/****** Title ******/\nint b;\n", True),
        ("one\ntwo\n... [120 more lines]", "One\ntwo\n... [120 more lines]", False),
        ("a\n[... 4000 characters truncated ...]\nz\n", "A\n[... 4000 characters truncated ...]\nz\n", False),
        ("print('(output truncated)')\nx = 1\n", "print('(output truncated)')\nx = 2\n", True),
        ("", "\\begin{a} \x0crac{1}{2}", False),
        ("", "a\x0c\nb \x1b[0m", True),
    ],
)
def test_a_text_is_not_written_back_damaged(read, content, runs):
    written, history = says("write_file", path="a.txt", content=content), did("read_file", read, path="a.txt")
    assert found(written, *history) == ([] if runs else ["damaged-content"])


def test_a_mask_may_be_quoted_or_kept_by_an_edit():
    history = did("read_file", "card = ****4242\nmode = a\n", path="a.ini")
    assert found(says("post_message", text="We charged card = ****4242 today."), *history) == []
    edit = says("edit_file", path="a.ini", old="card = ****4242\nmode = a", new="card = ****4242\nmode = b")
    assert found(edit, *history) == []


def test_a_file_that_really_holds_a_mask_can_be_written_once_the_model_was_told():
    arguments = {"path": "a.py", "content": 'SHOWN = "[REDACTED]"\nx = 2\n'}
    history = did("read_file", 'SHOWN = "[REDACTED]"\nx = 1\n', path="a.py")
    first = judged(says("write_file", **arguments), *history)
    assert not first.runnable
    assert judged(says("write_file", **arguments), *history, *did("write_file", first.feedback(), **arguments)).runnable


@pytest.mark.parametrize(
    ("said", "is_summary"),
    [("Summary of my loans, please.", False), ("Summary of my loans: two are due.", True), ("Recap\n- one", True)],
)
def test_a_request_for_a_summary_is_none(said, is_summary):
    assert judged(says("get_loan", loan_id=70412), said=said).runnable is is_summary


def test_a_description_may_say_that_an_id_is_new():
    catalog = [tool("spawn", job_id={"type": "string", "description": "An id of your choice."})]
    assert refract(says("spawn", job_id="nightly-42"), catalog, messages=[user("Go")]).status == "valid"


@pytest.mark.parametrize(
    ("described", "runs"),
    [("Use LN-100 unless told.", True), ("LN-100 for the main loan.", True), ("Such as LN-100.", False)],
)
def test_a_description_may_offer_an_id(described, runs):
    catalog = [tool("get_loan", loan_id={"type": "string", "description": described})]
    assert refract(says("get_loan", loan_id="LN-100"), catalog, messages=[user("Go")]).runnable is runs
