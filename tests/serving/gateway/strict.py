"""Model servers that write replies at random, and refuse a request as their providers do: by ids, signatures and pairs.

Each also has a client, which sends a reply back in the next request as an agent would.
"""

import hashlib
import json
from itertools import count, groupby, pairwise
from operator import itemgetter

from google import genai

from tests.serving.gateway.clients import PROMPT, anthropic_at, ask, body_of, gemini_at, openai_at
from tests.serving.gateway.replies import WIRES, Call, Text, Thought, frame, says
from tests.serving.gateway.upstream import SSE, Raw

CALLS = {
    "right": ("get_weather", {"city": "Oslo"}),
    "misspelt": ("get_wether", {"city": "Oslo"}),
    "lacking": ("get_weather", {}),
    "ruled": ("cancel_order", {"order_id": "W1234567"}),
}
TEXTS = {
    "text": "Let me look.",
    "leak": '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>',
    "faulty leak": 'One moment.\n<tool_call>{"name": "get_weather", "arguments": {}}</tool_call>',
    "leak among blanks": '\n\n<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>\n ',
    "doubtful leak": 'I could try:\n{"name": "get_weather", "arguments": {"city": "Oslo"}}',
}
RESULT = json.dumps({"order_id": "W1234567", "status": "shipped"})


class RefusedError(Exception):
    pass


def demand(condition, complaint):
    if not condition:
        raise RefusedError(complaint)


def digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


class Strict:
    """It stands in place of a `ScriptedUpstream`'s script. `style` is how its client sends the conversation."""

    styles = ("whole history",)
    extras = ()
    """Kinds of parts that only this API has."""

    def __init__(self, upstream, random, style):
        self.upstream, self.random, self.style = upstream, random, style
        self.refusals, self.history, self.stored = [], [], {}
        self._numbers = count(1)
        upstream.play()
        upstream.script = self

    def popleft(self):
        received = self.upstream.received[-1]
        try:
            reply = self.answer(received.json)
        except RefusedError as refusal:
            self.refusals.append(str(refusal))
            error = {"type": "error", "error": {"type": "invalid_request_error", "message": str(refusal)}}
            return Raw(json.dumps(error).encode(), 400)
        return self.sent(reply, received)

    def sent(self, reply, received):
        return Raw([*self.events(reply)], 200, SSE) if received.json.get("stream") else Raw(json.dumps(reply).encode())

    def new_id(self, prefix):
        return f"{prefix}_{self.random.getrandbits(32):x}{next(self._numbers)}"

    def kinds(self):
        """Of the parts of the next reply."""
        random = self.random
        calls = random.choices([*CALLS, "lacking"], k=random.choice([0, 1, 1, 1, 2, 3]))
        texts = random.choice([[], ["text"]]) if calls else [random.choice([*TEXTS])]
        extras = [kind for kind in self.extras if random.random() < 0.2 and (calls or kind == "search")]
        kinds = [*extras, *texts, *calls]
        thinks = [random.random() < (0.25 if place else 0.8) for place in range(len(kinds))]
        return [one for kind, does in zip(kinds, thinks, strict=True) for one in (["thought"] * does + [kind])]


class StrictChat(Strict):
    """At once Gemini with its signed first call, DeepSeek with its reasoning, and Claude behind LiteLLM."""

    def answer(self, request):
        messages, waiting = request["messages"], []
        for place, message in enumerate(messages):
            if message["role"] == "tool":
                demand(message["tool_call_id"] in waiting, "a result has no call")
                waiting.remove(message["tool_call_id"])
                continue
            demand(not waiting, "a call has no result")
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
            demand(len({*waiting}) == len(waiting), "two calls have one id")
            for block in message.get("thinking_blocks") or ():
                demand(block["signature"] == self._signature(messages[:place]), "bound to a different conversation")
            if waiting:
                demand(message.get("reasoning_content") is not None, "reasoning_content must be passed back")
                signature = message["tool_calls"][0].get("extra_content", {}).get("google", {}).get("thought_signature")
                demand(signature in self.stored, "the first call has no thought_signature")
        demand(not waiting, "a call has no result")
        return self._reply(messages, self.kinds())

    def _signature(self, messages):
        said = [(one["role"], one.get("content") or "", one.get("tool_calls") or []) for one in messages]
        return digest([(role, text, [call["function"]["arguments"] for call in calls]) for role, text, calls in said])

    def _reply(self, messages, kinds):
        text = "".join(TEXTS.get(kind, "") for kind in kinds) or None
        message = {"role": "assistant", "content": text, "reasoning_content": "Hm." * ("thought" in kinds)}
        if "thought" in kinds:
            message["thinking_blocks"] = [
                {"type": "thinking", "thinking": "Hm.", "signature": self._signature(messages)}
            ]
        calls = [
            {"id": self.new_id("call"), "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
            for name, given in (CALLS[kind] for kind in kinds if kind in CALLS)
        ]
        self.stored[signature := self.new_id("signature")] = True
        (calls[0] if calls else message)["extra_content"] = {"google": {"thought_signature": signature}}
        message |= {"tool_calls": calls} if calls else {}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        return {"id": self.new_id("chat"), "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}

    def events(self, reply):
        (choice,) = reply["choices"]
        message = choice["message"]
        deltas = [{key: message[key]} for key in ("role", "reasoning_content", "thinking_blocks") if key in message]
        deltas += [{"content": piece} for piece in (message["content"] or "").splitlines(keepends=True)]
        deltas += [{"extra_content": message["extra_content"]}] if "extra_content" in message else []
        deltas += [{"tool_calls": [call | {"index": n}]} for n, call in enumerate(message.get("tool_calls", ()))]
        parts = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": choice["finish_reason"]}]
        for part in parts:
            yield frame(reply | {"object": "chat.completion.chunk", "choices": [{"index": 0} | part]}, named=False)
        yield b"data: [DONE]\n\n"

    def turn(self, url, streams):
        """One request of the client. Gives the calls that it was handed."""
        create, body = openai_at(url).chat.completions, body_of("chat", history=self.history)
        if streams:
            with create.stream(**body) as stream:
                reply = stream.until_done().current_completion_snapshot
        else:
            reply = create.create(**body)
        message = reply.choices[0].message.to_dict()
        calls = message.get("tool_calls") or []
        results = [{"role": "tool", "tool_call_id": call["id"], "content": RESULT} for call in calls]
        self.history += [message, *(results or [{"role": "user", "content": "Go on."}])]
        return [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]


class StrictMessages(Strict):
    styles = ("whole history", "thread")
    extras = ("search", "late search", "program")
    previous = container = None

    def answer(self, request):
        messages = [*self.stored.get(request.get("thread", {}).get("previous_message_id"), ()), *request["messages"]]
        turns = [(one["role"], self._blocks(one["content"])) for one in messages]
        seen, running, waiting = [], {}, []
        for role, blocks in turns:
            demand(blocks, "a message is empty")
            results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            missing = ", ".join(call["id"] for call in waiting if call["id"] not in results)
            demand(not missing, f"`tool_use` ids were found without `tool_result` blocks immediately after: {missing}.")
            demand(sorted(results) == sorted(call["id"] for call in waiting), "a result has no call")
            demand(role != "user" or results or not running, "a server tool's call has no result")
            waiting = [block for block in blocks if block["type"] == "tool_use"]
            for block in blocks:
                self._check(block, seen, running)
                seen.append(block)
        has_program = any(call["name"] == "code_execution" for call in running.values())
        demand(not has_program or request.get("container"), "container is required")
        return self._reply(messages, seen, running)

    def _blocks(self, content):
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    def _check(self, block, seen, running):
        kind = block["type"]
        demand(kind != "text" or block["text"].strip(), "a text is blank")
        demand("id" not in block or block["id"] not in [one.get("id") for one in seen], "two blocks have one id")
        demand("caller" not in block or block["caller"]["tool_id"] in running, "a call's program is not running")
        if kind == "thinking":
            demand(block["signature"] == self._signature(seen), "The block is bound to a different conversation.")
        elif kind == "server_tool_use":
            running[block["id"]] = block
        elif kind.endswith("_tool_result"):
            call = running.pop(block["tool_use_id"], None)
            demand(call and kind == f"{call['name']}_tool_result", "a server tool's result has no call")

    def _signature(self, before):
        keys = ("type", "text", "id", "name", "input", "tool_use_id", "signature")
        return digest([[block.get(key) for key in keys] for block in before])

    def _reply(self, messages, seen, running):
        content, caller = [*map(self._result, running.values())], {}
        for kind in self.kinds():
            if kind == "thought":
                content.append({"type": "thinking", "thinking": "Hm.", "signature": self._signature(seen + content)})
            elif kind in TEXTS:
                content.append({"type": "text", "text": TEXTS[kind]})
            elif kind in CALLS:
                name, given = CALLS[kind]
                content.append({"type": "tool_use", "id": self.new_id("toolu"), "name": name, "input": given} | caller)
            else:
                name = "code_execution" if kind == "program" else "web_search"
                call = {"type": "server_tool_use", "id": self.new_id("srvtoolu"), "name": name, "input": {}}
                content += [call, self._result(call)] if kind == "search" else [call]
                if kind == "program":
                    caller = {"caller": {"type": "code_execution_20260120", "tool_id": call["id"]}}
        reason = "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn"
        reply = {"id": self.new_id("msg"), "type": "message", "role": "assistant", "model": "m", "content": content}
        self.stored[reply["id"]] = [*messages, {"role": "assistant", "content": content}]
        container = {"id": self.new_id("container"), "expires_at": "2031-01-01T00:00:00Z"} if caller else None
        stop = {"stop_reason": reason, "stop_details": {"type": reason}, "container": container}
        return reply | stop | {"usage": {"input_tokens": 10, "output_tokens": 5}}

    def _result(self, call):
        output = {"type": "code_execution_result", "stdout": "", "stderr": "", "return_code": 0, "content": []}
        content = output if call["name"] == "code_execution" else []
        return {"type": f"{call['name']}_tool_result", "tool_use_id": call["id"], "content": content}

    def events(self, reply):
        stop = {key: reply[key] for key in ("stop_reason", "stop_details", "container")}
        yield frame({"type": "message_start", "message": reply | dict.fromkeys(stop) | {"content": []}})
        for index, block in enumerate(reply["content"]):
            grown = {key: block[key] for key in ("text", "thinking", "signature") if key in block}
            deltas = [{"type": f"{key}_delta", key: text} for key, text in grown.items()]
            deltas += (
                [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}] if "id" in block else []
            )
            start = block | dict.fromkeys(grown, "") | ({"input": {}} if "id" in block else {})
            yield frame({"type": "content_block_start", "index": index, "content_block": start})
            yield from (frame({"type": "content_block_delta", "index": index, "delta": delta}) for delta in deltas)
            yield frame({"type": "content_block_stop", "index": index})
        yield frame({"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}})
        yield frame({"type": "message_stop"})

    def turn(self, url, streams):
        create, body = anthropic_at(url).beta.messages, body_of("messages", history=self.history)
        body |= {"container": self.container.id} if self.container else {}
        if self.style == "thread":
            going_on = {"type": "continue", "previous_message_id": self.previous}
            body |= (
                {"thread": going_on, "messages": self.history[-1:]} if self.previous else {"thread": {"type": "create"}}
            )
        if streams:
            with create.stream(**body) as stream:
                reply = stream.get_final_message()
        else:
            reply = create.create(**body)
        calls = [block for block in reply.content if block.type == "tool_use"]
        assert reply.stop_reason == reply.stop_details.type == ("tool_use" if calls else "end_turn")
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": RESULT} for call in calls]
        said = [block.to_dict(exclude_none=True) for block in reply.content]
        self.history += [{"role": "assistant", "content": said}, {"role": "user", "content": results or "Go on."}]
        self.previous, self.container = reply.id, reply.container
        return [(call.name, call.input) for call in calls]


class StrictResponses(Strict):
    styles = ("whole history", "references", "nothing stored", "previous_response_id", "conversation")
    extras = ("search", "free text", "program")
    previous = None

    def __init__(self, upstream, random, style):
        super().__init__(upstream, random, style)
        self._items, self._followers, self._reasons = {}, {}, {}

    def answer(self, request):
        earlier = self.stored.get(request.get("previous_response_id") or request.get("conversation"), [])
        for item in request["input"]:
            demand("id" not in item or item["id"] in self._items, f"Item with id '{item.get('id')}' not found.")
        given = [self._items[one["id"]] if one.get("type") == "item_reference" else one for one in request["input"]]
        ids = [item.get("id") for item in given]
        for one, following in pairwise([*ids, None]):
            demand(self._followers.get(one, following) == following, "reasoning without its required following item")
            demand(self._reasons.get(one, one) in ids, "an item without its required reasoning")
        items = [*earlier, *given]
        named = [item["id"] for item in items if "id" in item]
        demand(len({*named}) == len(named), "Duplicate item found")
        return self._reply(request, items, self._running(items))

    def _running(self, items):
        """Checks the pairs, and gives the programs that have no output yet."""
        by_id = {(item.get("type"), item.get("call_id")): item for item in items}
        for (kind, call_id), item in by_id.items():
            if kind in ("function_call", "custom_tool_call"):
                words = kind.removesuffix("_call").replace("_", " ")
                demand((f"{kind}_output", call_id) in by_id, f"No tool output found for {words} call {call_id}.")
                demand("caller" not in item or ("program", item["caller"]["caller_id"]) in by_id, "no such program")
            elif kind and kind.endswith("_output"):
                call = by_id.get((kind.removesuffix("_output"), call_id))
                demand(call, f"No tool call found for function call output with call_id {call_id}.")
                is_error = str(item.get("output")).startswith("No result")  # whose stored call the gateway cannot see
                demand(is_error or call.get("caller") == item.get("caller"), "an output lacks its call's caller")
        running = [key for kind, key in by_id if kind == "program" and ("program_output", key) not in by_id]
        owners = [item["caller"]["caller_id"] for item in items if "caller" in item]
        demand(all(key in owners for key in running), "a program has neither an output nor a call")
        return running

    def _reply(self, request, items, running):
        done = {"type": "program_output", "result": "", "status": "completed"}
        output, caller = [done | {"id": self.new_id("pgo"), "call_id": key} for key in running], {}
        for kind in self.kinds():
            output += self._written(kind, caller)
            if kind == "program":
                caller = {"caller": {"type": "program", "caller_id": output[-1]["call_id"]}}
        reasoning = None
        for item, following in pairwise([*output, {}]):
            self._items[item["id"]] = item
            if item["type"] == "reasoning":
                reasoning, self._followers[item["id"]] = item["id"], following["id"]
            elif reasoning and (item["type"] == "function_call" or self._followers[reasoning] == item["id"]):
                self._reasons[item["id"]] = reasoning
        reply = {"id": self.new_id("resp"), "object": "response", "created_at": 1, "model": "m", "status": "completed"}
        self.stored[request.get("conversation") or reply["id"]] = [*items, *output]
        return reply | {"output": output}

    def _written(self, kind, caller):
        ids = {"call_id": self.new_id("call"), "status": "completed"}
        if kind == "thought":
            summary = [{"type": "summary_text", "text": "Hm."}] * self.random.randint(0, 1)
            return [{"type": "reasoning", "id": self.new_id("rs"), "summary": summary, "encrypted_content": "x"}]
        if kind in TEXTS:
            content = [{"type": "output_text", "text": TEXTS[kind], "annotations": []}]
            return [{"type": "message", "id": self.new_id("msg"), "role": "assistant", "content": content}]
        if kind in CALLS:
            function = {"name": CALLS[kind][0], "arguments": json.dumps(CALLS[kind][1])}
            return [{"type": "function_call", "id": self.new_id("fc"), **ids, **function, **caller}]
        if kind == "free text":
            return [{"type": "custom_tool_call", "id": self.new_id("ctc"), **ids, "name": "note", "input": "Rain."}]
        if kind == "program":
            return [{"type": "program", "id": self.new_id("pg"), **ids, "code": "", "fingerprint": "f"}]
        return [
            {"type": "shell_call", "id": self.new_id("sh"), **ids, "action": {"commands": ["ls"]}},
            {"type": "shell_call_output", "id": self.new_id("sho"), **ids, "output": []},
        ]

    def events(self, reply):
        events = [{"type": "response.created", "response": reply | {"status": "in_progress", "output": []}}]
        for index, item in enumerate(reply["output"]):
            place, start = {"output_index": index}, item | ({"content": []} if "content" in item else {})
            events.append({"type": "response.output_item.added", **place, "item": start})
            inside = place | {"item_id": item["id"], "content_index": 0, "summary_index": 0, "logprobs": []}
            events += [inside | {"type": "response.reasoning_summary_text.delta", "delta": "Hm."}] * len(
                item.get("summary", ())
            )
            for part in item.get("content", ()):
                events.append(inside | {"type": "response.content_part.added", "part": part | {"text": ""}})
                events.append(inside | {"type": "response.output_text.delta", "delta": part["text"]})
                events.append(inside | {"type": "response.content_part.done", "part": part})
            events.append({"type": "response.output_item.done", **place, "item": item})
        events.append({"type": "response.completed", "response": reply})
        return (frame(event | {"sequence_number": number}) for number, event in enumerate(events))

    def turn(self, url, streams):
        create, body = openai_at(url).responses, body_of("responses", history=self.history)
        body |= {"nothing stored": {"store": False}, "conversation": {"conversation": "conv_1"}}.get(self.style, {})
        if self.previous and self.style in ("previous_response_id", "conversation"):
            body |= {"input": self.history} | (
                {} if "conversation" in body else {"previous_response_id": self.previous}
            )
        if streams:
            with create.stream(**body) as stream:
                events = [*stream]
            reply, items = events[-1].response, [one.item for one in events if one.type == "response.output_item.done"]
            assert [item.id for item in items] == [item.id for item in reply.output]
        else:
            reply = create.create(**body)
        output = [item.to_dict(exclude_none=True, warnings=False) for item in reply.output]
        results = [
            {"type": f"{item['type']}_output", "output": RESULT}
            | {key: item[key] for key in item.keys() & {"call_id", "caller"}}
            for item in output
            if item["type"] in ("function_call", "custom_tool_call")
        ]
        said = [*map(self._sent_back, output)]
        earlier = [] if self.style in ("previous_response_id", "conversation") else [*self.history, *said]
        self.history, self.previous = [*earlier, *(results or [{"role": "user", "content": "Go on."}])], reply.id
        return [(item["name"], json.loads(item["arguments"])) for item in output if item["type"] == "function_call"]

    def _sent_back(self, item):
        is_named = self.style == "references" and item["type"] in ("message", "reasoning")
        return {"type": "item_reference", "id": item["id"]} if is_named else item


class _Scripted(Strict):
    """Its replies are written by a wire."""

    def _reply(self, *, with_ids):
        parts = [Thought("Hm.")] * ("thought" in (kinds := self.kinds()))
        parts += [Text(TEXTS[kind]) for kind in kinds if kind in TEXTS]
        parts += [Call(*CALLS[kind], self.new_id("call") * with_ids) for kind in kinds if kind in CALLS]
        return says(*parts, id=self.new_id("reply"), piece=20)

    def sent(self, reply, received):
        return reply


class StrictOllama(_Scripted):
    """Go reads a request by its types."""

    def answer(self, request):
        waiting = []
        for message in request["messages"]:
            demand(isinstance(message.get("content", ""), str), "cannot unmarshal content")
            if message["role"] == "tool":
                demand(waiting and waiting.pop(0) == message["tool_name"], "a result has no call")
                continue
            demand(not waiting, "a call has no result")
            functions = [call["function"] for call in message.get("tool_calls", ())]
            demand(all(isinstance(one["arguments"], dict) for one in functions), "cannot unmarshal arguments")
            waiting = [one["name"] for one in functions]
        demand(not waiting, "a call has no result")
        return self._reply(with_ids=True)

    def turn(self, url, streams):
        got = ask(url, "ollama", streams, history=self.history)
        results = [{"role": "tool", "tool_name": name, "content": RESULT} for name, _ in got.calls]
        self.history += [*got.said, *(results or [{"role": "user", "content": "Go on."}])]
        return got.calls


class StrictGemini(_Scripted):
    """Its client is the SDK's chat, which keeps each chunk of a stream as a turn."""

    styles = ("ids", "no ids")
    chat = None
    told = PROMPT

    def answer(self, request):
        waiting = []
        for _, turns in groupby(request["contents"], itemgetter("role")):
            turns = [turn["parts"] for turn in turns]
            demand(all(turns), "contents.parts must not be empty")
            parts = [part for turn in turns for part in turn]
            results = [part["functionResponse"] for part in parts if "functionResponse" in part]
            answered = [(one["name"], one.get("id")) for one in results]
            demand(answered == waiting, "the function responses must be those of the function call turn")
            calls = [part for part in parts if "functionCall" in part]
            waiting = [(part["functionCall"]["name"], part["functionCall"].get("id")) for part in calls]
            demand(all(key is None or key in self.stored for _, key in waiting), "an id is not the model's")
            demand(not calls or calls[0].get("thoughtSignature"), "Function call is missing a thought_signature")
            signatures = {part["thoughtSignature"] for part in parts if "thoughtSignature" in part}
            demand(signatures <= {*self.stored, "skip_thought_signature_validator"}, "Corrupted thought signature")
        demand(request["contents"][-1]["role"] == "user", "the last turn must be the user's")
        reply = self._reply(with_ids=self.style == "ids")
        self.stored |= dict.fromkeys([WIRES["gemini"].signature(reply), *(call.id for call in reply.of(Call))])
        return reply

    def turn(self, url, streams):
        self.chat = self.chat or gemini_at(url).chats.create(model="m", config={"tools": body_of("gemini")["tools"]})
        chunks = [*self.chat.send_message_stream(self.told)] if streams else [self.chat.send_message(self.told)]
        assert self.chat.get_history(curated=True) == self.chat.get_history()
        calls = [call for chunk in chunks for call in chunk.function_calls or ()]
        results = [{"id": call.id, "name": call.name, "response": json.loads(RESULT)} for call in calls]
        self.told = [genai.types.Part(function_response=result) for result in results] or "Go on."
        return [(call.name, call.args) for call in calls]


STRICT = {
    "chat": StrictChat,
    "messages": StrictMessages,
    "responses": StrictResponses,
    "ollama": StrictOllama,
    "gemini": StrictGemini,
}
