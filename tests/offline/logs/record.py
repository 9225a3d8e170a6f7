"""Makes `samples/`: runs each real library against the scripted model, and saves the log that it gives.

    python tests/offline/logs/record.py [NAME...]

Run it in an environment of its own with the libraries that the recordings import, and with loopback as its only
network. `samples/versions.json` has the versions that made each sample. Those named `*-2025` need the older ones.

LangSmith's and Langfuse's servers do not run here. Their samples are what the real SDKs sent: as it is, or put into
the SDK's own class for an exported row.
"""

import base64
import email
import gzip
import importlib
import io
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import packages_distributions, version
from pathlib import Path

import programs
from upstream import Upstream

SAMPLES = Path(__file__).with_name("samples")
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
LATEST = {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental"}
LIBRARIES = re.compile(
    r"opentelemetry-(sdk|instrumentation-.+)|openinference-instrumentation-.+|lang(smith|fuse|chain)|litellm|pydantic-ai.*"
    r"|google-adk|strands-agents"
)


def lines(rows):
    return "".join(json.dumps(row, default=str) + "\n" for row in rows)


def otlp_requests(server):
    """What an OTLP exporter sent, in OTLP's JSON, as a collector's file exporter writes it."""
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    def hexed(node):
        ids = {"traceId", "spanId", "parentSpanId"} & node.keys()
        return node | {key: base64.b64decode(node[key]).hex() for key in ids}

    for path, _, body in server.received:
        request = (ExportLogsServiceRequest if path.endswith("logs") else ExportTraceServiceRequest).FromString(body)
        yield json.loads(json.dumps(MessageToDict(request, use_integers_for_enums=True)), object_hook=hexed)


def otel(server, instrumentor, program, *, console=False, **environment):
    from opentelemetry import _logs, trace
    from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs import export as log_export
    from opentelemetry.sdk.trace import TracerProvider, export

    os.environ.update(environment)
    out, spans, logs = io.StringIO(), TracerProvider(), LoggerProvider()
    if console:
        console_logs = getattr(log_export, "ConsoleLogRecordExporter", None) or log_export.ConsoleLogExporter
        spans.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter(out=out)))
        logs.add_log_record_processor(log_export.SimpleLogRecordProcessor(console_logs(out)))
    else:
        spans.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter(f"{server.url}/v1/traces")))
        logs.add_log_record_processor(log_export.BatchLogRecordProcessor(OTLPLogExporter(f"{server.url}/v1/logs")))
    trace.set_tracer_provider(spans)
    _logs.set_logger_provider(logs)
    with suppress(ImportError):  # where older versions send their events
        from opentelemetry import _events
        from opentelemetry.sdk._events import EventLoggerProvider

        _events.set_event_logger_provider(EventLoggerProvider(logs))
    if instrumentor:
        module, _, name = instrumentor.rpartition(".")
        getattr(importlib.import_module(module), name)().instrument()
    programs.around_turn = partial(trace.get_tracer("library").start_as_current_span, "turn")
    program(server.url)
    spans.shutdown()
    logs.shutdown()
    return out.getvalue() or lines(otlp_requests(server))


def langsmith(server, program, wrapper="", **environment):
    os.environ.update(environment, LANGSMITH_TRACING="true", LANGSMITH_ENDPOINT=server.url, LANGSMITH_API_KEY="none")
    os.environ.update(LANGSMITH_DISABLE_RUN_COMPRESSION="true")
    from langchain_core.tracers.langchain import wait_for_all_tracers
    from langsmith import run_trees, schemas, wrappers

    program(server.url, **({"wrap": getattr(wrappers, wrapper)} if wrapper else {}))
    wait_for_all_tracers()
    run_trees.get_cached_client().flush()
    runs = {}
    for _, kind, body in server.received:
        for part in email.message_from_bytes(f"content-type: {kind}\n\n".encode() + body).get_payload():
            _, key, *field = part.get_param("name", header="content-disposition").split(".")
            value = json.loads(part.get_payload(decode=True))
            runs.setdefault(key, {}).update({field[0]: value} if field else value)
    for run in runs.values():
        run["extra"].pop("runtime", None)  # which describes this machine
    return "".join(schemas.Run(**run).model_dump_json() + "\n" for run in runs.values())


def langfuse(server, program, *, exported=True):
    os.environ.update(LANGFUSE_HOST=server.url, LANGFUSE_PUBLIC_KEY="pk-none", LANGFUSE_SECRET_KEY="sk-none")
    import langfuse
    import langfuse.openai

    if not hasattr(langfuse, "get_client"):  # the second version sends events that create and update observations
        program(server.url)
        langfuse.openai.openai.flush_langfuse()
        return lines(json.loads(body) for _, _, body in server.received)
    client = langfuse.get_client()
    programs.around_turn = partial(client.start_as_current_observation, name="turn")
    with langfuse.propagate_attributes(session_id="s1", user_id="u1"):
        program(server.url)
    client.flush()
    requests = [*otlp_requests(server)]
    if not exported:
        return lines(requests)
    scopes = (scope for one in requests for group in one["resourceSpans"] for scope in group["scopeSpans"])
    return json.dumps({"data": [observation(span) for scope in scopes for span in scope["spans"]], "meta": {}})


def observation(span):
    from langfuse.api import ObservationV2

    given = {one["key"]: next(iter(one["value"].values())) for one in span["attributes"]}
    own = {key.removeprefix("langfuse.observation."): value for key, value in given.items()}
    start, end = (datetime.fromtimestamp(int(span[f"{edge}TimeUnixNano"]) / 1e9, UTC) for edge in ("start", "end"))
    row = ObservationV2(
        id=span["spanId"],
        trace_id=span["traceId"],
        parent_observation_id=span.get("parentSpanId"),
        project_id="library",
        name=span["name"],
        type=own.get("type", "span").upper(),
        start_time=start,
        end_time=end,
        session_id=given.get("session.id"),
        user_id=given.get("user.id"),
        model=own.get("model.name"),
        model_parameters=json.loads(own.get("model.parameters", "null")),
        **{key: own.get(key) for key in ("input", "output", "level", "status_message")},
    )
    return json.loads(row.json())


def langchain_with_langfuse(url, **options):
    from langfuse.langchain import CallbackHandler

    import openai  # isort: skip

    method = openai.resources.chat.completions.Completions
    method.create = method.create.__wrapped__  # a LangChain program has only the handler
    programs.langchain(url, callbacks=[CallbackHandler()], **options)


def through_litellm(url, *, model="openai/gpt-4o", stream=False, callback=None, program=None, api="completion"):
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    import litellm

    litellm.telemetry, litellm.callbacks = False, [callback or "otel"]

    def send(**request):
        return getattr(litellm, api)(**request | {"model": model}, api_base=url, api_key="none", max_retries=0)

    (program or partial(programs.chat, stream=stream))(url, send=send)
    time.sleep(2)  # it logs on other threads


def litellm(server, *, spend=False, redacted=False, **options):
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", STORE_PROMPTS_IN_SPEND_LOGS="true")
    import litellm
    from litellm.integrations.custom_logger import CustomLogger

    class Logger(CustomLogger):
        def log_success_event(self, kwargs, response_obj, start_time, end_time):
            if not spend:
                return rows.append(kwargs["standard_logging_object"] | {"model_map_information": None})
            from litellm.proxy.spend_tracking.spend_tracking_utils import get_logging_payload

            body = {"model": kwargs["model"], "messages": kwargs["messages"], **kwargs["optional_params"]}
            kwargs["litellm_params"]["proxy_server_request"] = {"body": body}  # as the proxy sets it
            return rows.append(get_logging_payload(kwargs, response_obj, start_time, end_time))

        log_failure_event = log_success_event

    rows, litellm.turn_off_message_logging = [], redacted
    through_litellm(server.url, callback=Logger(), **options)
    return lines(rows)


def vercel(server):
    programs.vercel(server.url)
    requests = [json.loads(body) for _, _, body in server.received]
    return lines({"resourceSpans": [one | {"resource": {}} for one in sent["resourceSpans"]]} for sent in requests)


OTEL = "opentelemetry.instrumentation.genai.openai.OpenAIInstrumentor"
OTEL_LANGCHAIN = "opentelemetry.instrumentation.genai.langchain.LangChainInstrumentor"
OTEL_2025 = "opentelemetry.instrumentation.openai_v2.OpenAIInstrumentor"
LLMETRY = "opentelemetry.instrumentation.openai.OpenAIInstrumentor"
LLMETRY_ANTHROPIC = "opentelemetry.instrumentation.anthropic.AnthropicInstrumentor"
INFERENCE = "openinference.instrumentation.{}.{}Instrumentor".format
chat, messages, responses, langchain = programs.chat, programs.messages, programs.responses, programs.langchain
streamed, stored = partial(chat, stream=True), partial(responses, stored=True)


def spans(instrumentor, program, **options):
    return partial(otel, instrumentor=instrumentor, program=program, **options)


RECORDINGS = {
    "otel-attributes": spans(OTEL, chat, **LATEST, **{CAPTURE: "span_only"}),
    "otel-attributes-console": spans(OTEL, streamed, console=True, **LATEST, **{CAPTURE: "span_only"}),
    "otel-details-event": spans(OTEL, chat, **LATEST, **{CAPTURE: "event_only"}),
    "otel-events-2025": spans(OTEL_2025, chat, **{CAPTURE: "true"}),
    "otel-events-console-2025": spans(OTEL_2025, streamed, console=True, **{CAPTURE: "true"}),
    "otel-responses-stored": spans(OTEL, stored, **LATEST, **{CAPTURE: "span_and_event"}),
    "otel-langchain": spans(OTEL_LANGCHAIN, langchain, **LATEST, **{CAPTURE: "span_only"}),
    "otel-pydantic-ai": spans("", programs.pydantic_ai, console=True),
    "otel-strands": spans("", programs.strands),
    "otel-adk": spans("", programs.adk, **LATEST, **{CAPTURE: "SPAN_ONLY"}),
    "otel-vercel": vercel,
    "openinference-gemini": spans(INFERENCE("google_genai", "GoogleGenAI"), programs.gemini),
    "langsmith-gemini": partial(langsmith, program=programs.gemini, wrapper="wrap_gemini"),
    "litellm-responses": partial(litellm, program=partial(responses, stored=True), api="responses"),
    "otel-litellm": spans("", through_litellm, USE_OTEL_LITELLM_REQUEST_SPAN="true"),
    "openllmetry-chat": spans(LLMETRY, chat),
    "openllmetry-responses": spans(LLMETRY, responses),
    "openllmetry-anthropic": spans(LLMETRY_ANTHROPIC, messages),
    "openllmetry-chat-2025": spans(LLMETRY, streamed),
    "openllmetry-anthropic-2025": spans(LLMETRY_ANTHROPIC, messages),
    "openinference-chat": spans(INFERENCE("openai", "OpenAI"), chat),
    "openinference-chat-console": spans(INFERENCE("openai", "OpenAI"), streamed, console=True),
    "openinference-responses-stored": spans(INFERENCE("openai", "OpenAI"), stored),
    "openinference-anthropic": spans(INFERENCE("anthropic", "Anthropic"), partial(messages, stream=True)),
    "openinference-langchain": spans(INFERENCE("langchain", "LangChain"), langchain),
    "openinference-agents": spans(INFERENCE("openai_agents", "OpenAIAgents"), programs.openai_agents),
    "langsmith-chat": partial(langsmith, program=streamed, wrapper="wrap_openai"),
    "langsmith-responses-stored": partial(langsmith, program=stored, wrapper="wrap_openai"),
    "langsmith-anthropic": partial(langsmith, program=messages, wrapper="wrap_anthropic"),
    "langsmith-langchain": partial(langsmith, program=langchain),
    "langsmith-langchain-anthropic": partial(langsmith, program=partial(langchain, anthropic=True)),
    "langfuse-chat": partial(langfuse, program=chat),
    "langfuse-chat-spans": partial(langfuse, program=streamed, exported=False),
    "langfuse-responses": partial(langfuse, program=responses),
    "langfuse-langchain": partial(langfuse, program=langchain_with_langfuse),
    "langfuse-langchain-anthropic": partial(langfuse, program=partial(langchain_with_langfuse, anthropic=True)),
    "langfuse-events-2025": partial(langfuse, program=chat),
    "litellm": litellm,
    "litellm-anthropic": partial(litellm, model="anthropic/claude-sonnet-4-5", stream=True),
    "litellm-spend": partial(litellm, spend=True),
    "no-content-otel": spans(OTEL, chat, **LATEST),
    "no-content-otel-events-2025": spans(OTEL_2025, chat),
    "no-content-openinference": spans(
        INFERENCE("openai", "OpenAI"), chat, OPENINFERENCE_HIDE_INPUTS="true", OPENINFERENCE_HIDE_OUTPUTS="true"
    ),
    "no-content-langsmith": partial(
        langsmith, program=chat, wrapper="wrap_openai", LANGSMITH_HIDE_INPUTS="true", LANGSMITH_HIDE_OUTPUTS="true"
    ),
    "no-content-litellm": partial(litellm, redacted=True),
}


def record(name):
    text = RECORDINGS[name](Upstream())
    for path in (sys.prefix, sys.base_prefix, str(Path(__file__).parent), socket.gethostname()):
        text = text.replace(path, "...")
    SAMPLES.mkdir(exist_ok=True)
    (SAMPLES / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    owners, path = packages_distributions(), SAMPLES / "versions.json"
    used = {one.replace("_", "-") for module in [*sys.modules] for one in owners.get(module, ())}
    used = {one for one in used if LIBRARIES.fullmatch(one) and _is_imported(one)}
    known = json.loads(path.read_text()) if path.exists() else {}
    known[name] = ", ".join(f"{one} {version(one)}" for one in sorted(used))
    path.write_text(json.dumps(known, indent=2, sort_keys=True) + "\n")


def _is_imported(library):
    return "-instrumentation-" not in library or library.replace("-", ".", 2).replace("-", "_") in sys.modules


if __name__ == "__main__":
    if len(sys.argv) == 2:
        record(sys.argv[1])
    else:  # instrumentation cannot be undone, so each has a process
        for name in sys.argv[1:] or RECORDINGS:
            subprocess.run([sys.executable, __file__, name], check=False)
