"""The proxy on standard input and output, and a server that runs as its child process.

Each direction has a thread, and a third takes the calls that wait for the list of tools. Responses, pings and
cancellations go ahead of such a call. If it runs out of time, it is checked against any list that came meanwhile.
"""

import contextlib
import logging
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Literal, NamedTuple, Protocol, cast

from refraction.errors import OptionError
from refraction.runtime.audit import trace_fault
from refraction.serving.mcp import elicitation
from refraction.serving.mcp.exchange import CallJudge, ProxyExchange, Session, calls_in
from refraction.serving.mcp.listing import Listing, ListingError, ServerTools, is_own
from refraction.serving.mcp.messages import Message, Packet, RequestId, read_packet

_SECONDS_TO_ANSWER = 10.0
_SECONDS_TO_EXIT = 2.0
_STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGBREAK")

_log = logging.getLogger("refraction.mcp")

_End = Literal["closed", "exited", "stop", "fault"]
"""One side closed its output; the server exited; the proxy is to stop now; one of its threads failed."""


class Server(Protocol):
    """The far side: a child process, or a bridge to a URL."""

    def send(self, line: bytes) -> None: ...
    def lines(self) -> Iterator[bytes]: ...
    def close_input(self) -> None: ...
    def wait(self) -> int: ...
    def stop(self) -> None: ...


class _Held(NamedTuple):
    packet: Packet
    deadline: float
    """It counts from the packet's arrival, so the listings for the calls ahead of it are within it."""
    tools_at_arrival: ServerTools | None
    is_checked: bool
    """Whether it is already known not to fit those."""


class _AskedCall(NamedTuple):
    """A call that waits for the host's user."""

    packet: Packet
    tools: ServerTools | ListingError | None
    request: Message
    question: str
    refusal: bytes


class Relay:
    """Passes messages between the host, on this process's standard streams, and a server."""

    def __init__(self, server: Server, judge: CallJudge, list_timeout: float) -> None:
        self._server = server
        self._list_timeout = list_timeout
        self._exchange = ProxyExchange(Session(judge, judge.conversation_of()))
        self._held: queue.Queue[_Held] = queue.Queue()
        self._pages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._expected_page: Message | None = None
        self._ends: queue.SimpleQueue[_End] = queue.SimpleQueue()  # safe to use from a signal handler
        self._unanswered: set[RequestId] = set()
        self._asked: dict[RequestId | None, _AskedCall] = {}
        """By the id of the proxy's request."""
        self._outbound = threading.Lock()
        self._host_output = threading.Lock()
        self._code = 0

    def run(self) -> int:
        """Relay until either side ends. The exit code is the server's, or 0 if the proxy had to end it."""
        try:
            for name in _STOP_SIGNALS:
                if hasattr(signal, name):
                    signal.signal(getattr(signal, name), lambda *_: self._ends.put("stop"))
            reader = self._start(self._read_server)
            for job in (self._read_host, self._release_held, self._watch_server):
                self._start(job)
            end = self._await_end()
            code = {"exited": self._code, "fault": 1}.get(end, 0)
        finally:
            self._server.stop()
        # The host gets the server's last words, however slowly it reads, unless it says to stop.
        deadline = time.monotonic() + (_SECONDS_TO_ANSWER if end == "exited" else 0.2)
        while reader.is_alive() and time.monotonic() < deadline and self._next_end(0) != "stop":
            reader.join(0.05)
        return code

    def _await_end(self) -> _End:
        end = None
        while end is None:
            end = self._next_end(1.0)  # an endless wait would keep signals from their handlers on Windows
        if end != "closed":
            return end
        closed = time.monotonic()
        while time.monotonic() - closed < (_SECONDS_TO_ANSWER if self._unanswered else _SECONDS_TO_EXIT):
            if (end := self._next_end(0.1)) and end != "closed":
                return end
        return "stop"

    def _next_end(self, seconds: float) -> _End | None:
        try:
            return self._ends.get(timeout=seconds)
        except queue.Empty:
            return None

    def _start(self, job: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                job()
            except Exception as error:  # with a direction gone, the host would wait for ever
                _log.error("the proxy failed: %s", trace_fault(error))
                self._ends.put("fault")

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _watch_server(self) -> None:
        self._code = self._server.wait()
        self._ends.put("exited")

    def _read_host(self) -> None:
        # Not sys.stdin, whose lock the interpreter takes when it exits.
        with contextlib.suppress(OSError), open(0, "rb", closefd=False) as lines:
            for line in lines:
                self._from_host(read_packet(line))
        self._ends.put("closed")
        self._held.join()
        with self._outbound:
            self._server.close_input()

    def _from_host(self, packet: Packet) -> None:
        self._unanswered.update(_expecting_answers(packet))
        self._unanswered.difference_update(message.cancels for message in packet.messages)
        for message in packet.messages if self._asked else ():
            self._resume(message)
        waiting = self._held.unfinished_tasks and not all(map(_may_overtake, packet.messages))
        has_calls = not waiting and calls_in(packet)
        tools = self._exchange.session.tools_for(packet) if has_calls else None
        if waiting or (has_calls and tools is None):
            self._exchange.hold(packet)
            deadline = time.monotonic() + self._list_timeout
            self._held.put(_Held(packet, deadline, self._exchange.session.tools, is_checked=not waiting))
        else:
            self._pass_on(packet, tools)

    def _release_held(self) -> None:
        while True:
            held = self._held.get()
            self._pass_on(held.packet, self._tools_for(held))
            self._exchange.release(held.packet)
            self._held.task_done()

    def _tools_for(self, held: _Held) -> ServerTools | ListingError | None:
        if not (calls := calls_in(held.packet)):
            return None
        session = self._exchange.session
        may_fit = not held.is_checked or session.tools is not held.tools_at_arrival
        return (may_fit and session.tools_for(held.packet)) or self._list_tools(calls[0], held)

    def _pass_on(
        self, packet: Packet, tools: ServerTools | ListingError | None, answers: Mapping[str, bool] = {}
    ) -> None:
        with self._outbound:
            forwarding = self._exchange.outbound(packet, tools, answers)
            if forwarding.to_server is not None:
                self._server.send(_as_line(forwarding.to_server, packet))
        if forwarding.question and forwarding.to_host:
            request = elicitation.request_for(forwarding.question)
            self._asked[request.id] = _AskedCall(packet, tools, request, forwarding.question.id, forwarding.to_host)
            self._to_host(request.raw + b"\n")
        elif forwarding.to_host is not None:
            self._refuse(forwarding.to_host)

    def _refuse(self, answer: bytes) -> None:
        self._answered(read_packet(answer))
        self._to_host(answer + b"\n")

    def _resume(self, message: Message) -> None:
        """Go on with the call that this message answers or cancels, if one waits for the user."""
        if message.is_response and (asked := self._asked.pop(message.id, None)):
            if (verdict := elicitation.verdict_in(message.body.get("result"))) is None:
                self._refuse(asked.refusal)
            elif asked.packet.messages[0].id in self._unanswered:  # it may have been cancelled as it was judged
                self._pass_on(asked.packet, asked.tools, {asked.question: verdict})
        for asked in [*self._asked.values()] if message.cancels is not None else ():
            if asked.packet.messages[0].id == message.cancels:
                del self._asked[asked.request.id]
                self._to_host(elicitation.cancellation(asked.request) + b"\n")

    def _list_tools(self, call: Message, held: _Held) -> ServerTools | ListingError:
        listing, tools = Listing(call, self._exchange.session.tools), None
        try:
            while tools is None:
                tools = listing.take(self._page(listing, held.deadline))
        except queue.Empty:
            # A slow server must not cost a call its repair, if a list came for another call while this one waited.
            if (latest := self._exchange.session.tools) and latest is not held.tools_at_arrival:
                return latest
            return ListingError(f"it did not answer in {self._list_timeout:g} seconds")
        except ListingError as error:
            return error
        self._exchange.session.tools = tools
        return tools

    def _page(self, listing: Listing, deadline: float) -> Message:
        """Fetch the next page of tools. Raises `queue.Empty` at the deadline, however fast the pages come."""
        if time.monotonic() >= deadline:
            raise queue.Empty
        request = listing.request()
        self._expected_page = listing.expected
        with self._outbound:
            self._server.send(request.raw + b"\n")
        while (page := self._pages.get(timeout=max(deadline - time.monotonic(), 0))).id != request.id:
            pass  # the answer to a request that timed out
        return page

    def _read_server(self) -> None:
        for line in self._server.lines():
            if (page := self._expected_page) and line == page.raw:
                self._pages.put(page)
                continue
            packet = read_packet(line)
            first = packet.messages[0] if packet.messages else None
            if first and not packet.batch and first.is_response and is_own(first.id):
                self._pages.put(first)
                continue
            parts = self._exchange.inbound(packet)
            self._to_host(b"".join(_as_line(part, packet) for part in parts))
            self._answered(packet)
        self._unanswered.clear()
        self._ends.put("closed")

    def _answered(self, packet: Packet) -> None:
        self._unanswered.difference_update(message.id for message in packet.messages if message.is_response)

    def _to_host(self, lines: bytes) -> None:
        try:
            with self._host_output:
                write_all(1, lines)
        except OSError:
            self._ends.put("stop")


def _as_line(part: bytes, source: Packet) -> bytes:
    return part if part is source.raw or part.endswith(b"\n") else part + b"\n"


def _may_overtake(message: Message) -> bool:
    """Whether a message may pass a waiting call. The server may need a response before it can list its tools."""
    return message.is_response or message.method in ("ping", "notifications/cancelled")


def _expecting_answers(packet: Packet) -> Iterator[RequestId]:
    for message in packet.messages:
        if message.is_request and message.id is not None and message.method != "subscriptions/listen":
            yield message.id


_SECONDS_TO_DIE = 1.0  # hosts kill the proxy two seconds after they ask it to stop

# It leads the server's process group, and kills the group when its pipe closes: even if the proxy was killed outright.
_WATCHDOG = "import os,signal;signal.signal(signal.SIGTERM,signal.SIG_IGN);os.read(0,1);os.killpg(0,signal.SIGKILL)"


class Child:
    """A server that runs as a child process, and ends with the proxy however that ends.

    It inherits the proxy's environment, working folder and standard error.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self._watchdog = None
        if sys.platform == "win32":
            command = [shutil.which(command[0]) or command[0], *command[1:]]  # finds npx.cmd for npx
        else:
            self._watchdog = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WATCHDOG],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
        try:
            group = self._watchdog.pid if self._watchdog else None
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=group
            )
        except OSError as error:
            self._stop_watchdog()
            hint = " Give the program and each argument as separate words." if " " in command[0] else ""
            raise OptionError(f"cannot start the server {command[0]!r}: {error.strerror}.{hint}") from None
        self._input = cast("IO[bytes]", self._process.stdin)

    def send(self, line: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):  # it has gone, which `wait` reports
            write_all(self._input.fileno(), line)

    def lines(self) -> Iterator[bytes]:
        return iter(cast("IO[bytes]", self._process.stdout))

    def close_input(self) -> None:
        self._input.close()

    def wait(self) -> int:
        """Its exit code, as a shell would give it."""
        code = self._process.wait()
        return code if code >= 0 else 128 - code

    def stop(self) -> None:
        """End it and all that it started."""
        if self._watchdog is None:
            if self._process.poll() is None:
                subprocess.run(["taskkill", "/T", "/F", "/PID", str(self._process.pid)], capture_output=True)
            return
        with contextlib.suppress(OSError):
            os.killpg(self._watchdog.pid, signal.SIGTERM)
        self._process.terminate()  # it may have left the group
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_DIE)
        self._process.kill()
        self._stop_watchdog()

    def _stop_watchdog(self) -> None:
        if self._watchdog:
            with contextlib.suppress(OSError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)
            self._watchdog.communicate()


def write_all(descriptor: int, data: bytes) -> None:
    """Write without a buffer, so that a thread stuck on a full pipe holds no lock that is needed to exit."""
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
