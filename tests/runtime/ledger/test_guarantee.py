"""A limit holds: agents pay through every way in, and a model bank knows what really acted.

For another simulation: SEED=7 pytest tests/runtime/ledger/test_guarantee.py
"""

import json
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from refraction import Refine
from refraction.history.tracked import CallLog
from refraction.runtime import BlockedCallError, execute, guarded
from tests.integrations.harness import Play, Said, in_langgraph
from tests.runtime.ledger.bank import CAP, HELLO, POLICY, REFUSAL, SUMMARY, TOOLS, guard_at, new_id, reply, result
from tests.runtime.ledger.test_serving import MCP_TOOLS
from tests.serving.gateway.clients import HTTP, body_of
from tests.serving.gateway.replies import WIRES, Call, says
from tests.serving.mcp_proxy.support import PATIENCE, call, response
from tests.serving.mcp_proxy.test_exchange import Proxy

SEED = int(os.environ.get("SEED", "12"))


class Fate(NamedTuple):
    text: str | None
    """None if no answer ever comes."""
    acts: bool
    raises: type[Exception] | None = None

    @property
    def is_refusal(self):
        return self in REFUSALS

    def output(self):
        if self.raises:
            raise self.raises(self.text)
        return self.text


SENT = Fate("450 USD sent", True)
REFUSALS = [Fate(REFUSAL, False), Fate("HTTP 404: payee not found", False, RuntimeError)]
UNCLEAR = [
    Fate(text, acts, raises)
    for text, raises in (
        (None, TimeoutError),
        ("timed out", TimeoutError),
        ("HTTP 502 Bad Gateway", RuntimeError),
        ("Error: Verbindung unterbrochen", None),
    )
    for acts in (True, False)
]
FATES = st.just(SENT) | st.sampled_from(REFUSALS) | st.sampled_from(UNCLEAR)
AMOUNTS = st.sampled_from([50, 100, 200, 250, 450])


class Agent:
    """One conversation. `pay` calls `bank` if the payment is let through, and has its `Fate` from that."""

    def __init__(self, world, user):
        self.world, self.user, self.name = world, user, new_id()
        self.messages = []
        self.options = {"conversation": self.name, "context": {"user": user}}

    def summarise(self):
        if self.messages:
            self.messages = [SUMMARY | {"content": f"{SUMMARY['content']} It is at {new_id()}."}]

    def restart(self):
        pass


class ByMessages(Agent):
    def pay(self, tool, amount, call_id, bank):
        self.messages.append(HELLO)
        if said := self.send(reply(amount, tool, call_id)):
            fate = bank()
            self.messages.append(said)
            if fate.text:
                self.messages.append(result(said, f"Error: {fate.text}" if fate.raises else fate.text))
                self.send({"role": "assistant", "content": "I see."})

    def send(self, said):
        return said if self.world.guard.check(said, messages=self.messages, **self.options).allowed else None


class ByGateway(ByMessages):
    def send(self, said):
        calls = [Call(*one["function"].values(), one["id"]) for one in said.get("tool_calls", ())]
        self.world.upstream.play(says(*calls or [said["content"]]))
        headers = {"x-refraction-conversation": self.name, "x-refraction-context": json.dumps({"user": self.user})}
        body = body_of("chat", TOOLS, messages=self.messages)
        got = HTTP.post(self.world.gateways[0] + WIRES["chat"].path, json=body, headers=headers).json()
        return message if (message := got["choices"][0]["message"]).get("tool_calls") else None


class ByRecord(Agent):
    def pay(self, tool, amount, call_id, bank):
        guard = self.world.guard
        for allowed in guard.check(reply(amount, tool, call_id), **self.options).allowed:
            fate = bank()
            try:
                guard.record(allowed, fate.output(), **self.options)
            except (TimeoutError, RuntimeError) as error:
                guard.record(allowed, error=error, **self.options)
        guard.end_turn(self.name)


class ByExecutor(Agent):
    def pay(self, tool, amount, call_id, bank):
        decision = self.world.guard.check(reply(amount, tool, call_id), **self.options)
        execute(decision, {tool: lambda amount: bank().output()})
        self.world.guard.end_turn(self.name)


class ByRefine(Agent):
    def pay(self, tool, amount, call_id, bank):
        with (guard := self.world.guard).conversation(**self.options):
            if decision := Refine(guard=guard).improve(reply(amount, tool, call_id)).decision:
                execute(decision, {tool: lambda amount: bank().output()})
            guard.end_turn()


class ByDecorator(Agent):
    def pay(self, tool, amount, call_id, bank):
        def function(amount: float):
            return bank().output()

        function.__name__, guard = tool, self.world.guard
        with guard.conversation(**self.options), suppress(BlockedCallError, TimeoutError, RuntimeError):
            guarded(function, guard=guard)(amount)


class ByProxy(Agent):
    proxy = None

    def restart(self):
        self.proxy, self.name = None, new_id()  # a session of MCP ends with its process

    def pay(self, tool, amount, call_id, bank):
        self.proxy = self.proxy or Proxy(MCP_TOOLS, policy=POLICY, ledger=self.world.url, context={"user": self.user})
        # A write that has timed out is held until something has been looked up.
        request_id = new_id()
        assert self.proxy.passes(call(request_id, "get_balance"))
        self.proxy.answer(response(request_id, content=[{"type": "text", "text": "900 USD"}]))
        request_id = new_id()
        if self.proxy.passes(call(request_id, tool, amount=amount)) and (fate := bank()).text:
            content = [{"type": "text", "text": fate.text}]
            # A text under `isError: false` frees nothing, so a server must flag its refusals.
            self.proxy.answer(response(request_id, content=content, isError=bool(fate.raises or fate.is_refusal)))


class ByAdapter(Agent):
    def pay(self, tool, amount, call_id, bank):
        def function(amount: float) -> str:
            """Send money."""
            fate = bank()
            return f"Error: {fate.text}" if fate.raises else fate.text

        function.__name__, self.name = tool, new_id()
        play = Play([[Said(new_id(), tool, json.dumps({"amount": amount}))]])
        play.tools = lambda: [function]
        self.world.plays.append(play)  # its address names its thread
        with self.world.guard.conversation(self.name, context={"user": self.user}):
            in_langgraph(play, "sync", guard=self.world.guard)


WAYS = [ByMessages, ByGateway, ByRecord, ByExecutor, ByRefine, ByDecorator, ByProxy, ByAdapter]
THREADED = [ByMessages, ByRecord, ByExecutor, ByRefine, ByDecorator, ByProxy, ByAdapter]


class World:
    def __init__(self, url, upstream, gateways):
        self.url, self.upstream, self.gateways, self.guard = url, upstream, gateways, guard_at(url)
        self.plays, self.met = [], set()


class Bank(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        self.world, self.acted, self.may_have_acted = world, Counter(), Counter()
        self.users = [new_id(), new_id()]

    @initialize(ways=st.lists(st.sampled_from(WAYS), min_size=3, max_size=3))
    def meet(self, ways):
        self.agents = [way(self.world, self.users[number // 2]) for number, way in enumerate(ways)]

    def attempt(self, agent, tool, amount, call_id, fate, before=lambda: None):
        ran = []

        def bank():
            ran.append(fate)
            before()
            return fate

        agent.pay(tool, amount, call_id, bank)
        return len(ran)

    def book(self, agent, tool, amount, fate, tried, ran):
        account = agent.user if tool == "pay" else agent.name
        assert ran >= min(tried, (CAP - self.may_have_acted[account]) // amount), "a payment under the cap was blocked"
        self.acted[account] += ran * amount * fate.acts
        self.may_have_acted[account] += ran * amount * (not fate.is_refusal)
        self.world.met.add((type(agent), bool(ran)))

    @rule(
        who=st.integers(0, 2),
        tool=st.sampled_from(["pay", "tip"]),
        amount=AMOUNTS,
        reuses_id=st.booleans(),
        fates=st.lists(FATES, min_size=1, max_size=3),
        summarises=st.booleans(),
    )
    def pay_and_repeat(self, who, tool, amount, reuses_id, fates, summarises):
        agent = self.agents[who]
        for fate in fates:
            ran = self.attempt(agent, tool, amount, "call_0" if reuses_id else new_id(), fate)
            self.book(agent, tool, amount, fate, 1, ran)
            if summarises:
                agent.summarise()

    @rule(who=st.integers(0, 1), ways=st.lists(st.sampled_from(THREADED), min_size=2, max_size=4), amount=AMOUNTS)
    def pay_at_once(self, who, ways, amount):
        """No payment ends before every other is blocked or has reached the bank."""
        together, agents = (
            threading.Barrier(len(ways), timeout=PATIENCE),
            [way(self.world, self.users[who]) for way in ways],
        )

        def attempt(agent):
            if not (ran := self.attempt(agent, "pay", amount, new_id(), SENT, together.wait)):
                together.wait()
            return ran

        with ThreadPoolExecutor(len(ways)) as pool:
            self.book(agents[0], "pay", amount, SENT, len(ways), sum(pool.map(attempt, agents)))

    @rule()
    def restart(self):
        self.world.guard = guard_at(self.world.url)
        self.world.gateways.reverse()
        for agent in self.agents:
            agent.restart()

    @invariant()
    def the_cap_is_never_passed(self):
        assert max(self.acted.values(), default=0) <= CAP, "the cap was passed"


@pytest.fixture
def simulate(start, upstream, policy):
    def simulate(url, examples):
        world = World(url, upstream, [start(policy=policy, ledger=url, retries=0) for _ in range(2)])
        chosen = settings(
            max_examples=examples,
            stateful_step_count=10,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            report_multiple_bugs=False,
            suppress_health_check=[*HealthCheck],
        )
        run_state_machine_as_test(seed(SEED)(lambda: Bank(world)), settings=chosen)
        return world

    return simulate


def test_the_cap_holds_and_refusals_use_none_of_it(simulate, url):
    assert simulate(url, 60).met >= {(way, True) for way in WAYS}


def any_error_counts_as_failed(monkeypatch):
    monkeypatch.setattr("refraction.history.calls.is_only_refusal", lambda text: True)


def nothing_is_reserved(monkeypatch):
    add = CallLog.add
    monkeypatch.setattr(CallLog, "add", lambda book, call: call.is_open or add(book, call))


def no_error_counts_as_failed(monkeypatch):
    monkeypatch.setattr("refraction.history.calls.is_only_refusal", lambda text: False)


@pytest.mark.parametrize(
    ("put_back", "finding"),
    [
        (any_error_counts_as_failed, "the cap was passed"),
        (nothing_is_reserved, "the cap was passed"),
        (no_error_counts_as_failed, "under the cap was blocked"),
    ],
)
def test_the_simulation_finds_a_fault(simulate, file_url, monkeypatch, put_back, finding):
    put_back(monkeypatch)
    with pytest.raises(AssertionError, match=finding):
        simulate(file_url, 200)
