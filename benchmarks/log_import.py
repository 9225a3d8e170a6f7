"""Time and memory of importing a large log whose spans arrive out of order, against `json.loads` of its rows.

    python benchmarks/log_import.py [--spans 100000] [SAMPLE...]

Each log is made of copies of a recorded sample (`tests/offline/logs/samples/`), each with its own ids, times and
values. A thousand conversations are under way at any time, and the spans of all are shuffled through the whole file.
The figures are CPU time, from the file's bytes to the joined conversations, in a process of its own.
"""

import argparse
import gzip
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

SAMPLES = Path(__file__).parent.parent / "tests/offline/logs/samples"
USUAL = ("otel-attributes", "otel-pydantic-ai", "openinference-chat", "openinference-langchain")
OTHERS = ("langsmith-langchain", "langfuse-langchain", "litellm")
BATCH, AT_ONCE = 100, 1000
"""Spans in an OTLP request, and conversations under way."""
_VARYING = re.compile(
    r'(?P<nanos>(?<=UnixNano": ")\d+)|(?P<seconds>(?<=Time": )[\d.]+)|(?P<iso>20\d\d-\d\d-\d\dT[\d:.]+)'
    r'|(?P<id>(?<=["x])[0-9a-f]{8}(?=[0-9a-f-]{8,28}"))|(?P<value>(?<=call_)(?=\d)|(?<=member )(?=M7))'
)


def spans_of(sample):
    """Their texts, and whether they are OTLP's."""
    text, decoder, at, rows = (
        gzip.decompress((SAMPLES / f"{sample}.json.gz").read_bytes()).decode(),
        json.JSONDecoder(),
        0,
        [],
    )
    while text[at:].strip():
        row, at = decoder.raw_decode(text, text.index("{", at))
        scopes = [scope for group in row.get("resourceSpans", ()) for scope in group["scopeSpans"]]
        rows += [span for scope in scopes for span in scope["spans"]] or row.get("data") or [row]
    return [*map(json.dumps, rows)], "resourceSpans" in text


def template(text):
    """A function from a conversation's number to its copy of this span."""
    parts, at = [], 0
    for found in _VARYING.finditer(text):
        parts.append((text[at : found.start()], found.lastgroup, found[0]))
        at = found.end()

    def copy(number):
        delay = number / AT_ONCE / 10  # a recorded conversation takes about a tenth of a second
        changes = {
            "id": lambda old: f"{int(old, 16) ^ number:08x}",
            "value": lambda _: f"{number:020}",
            "nanos": lambda old: str(int(old) + int(delay * 1e9)),
            "seconds": lambda old: str(float(old) + delay),
            "iso": lambda old: (datetime.fromisoformat(old) + timedelta(seconds=delay)).isoformat(),
        }
        return "".join(before + changes[kind](old) for before, kind, old in parts) + text[at:]

    return copy


def write(path, sample, count, lost=0.0):
    """Gives the number of conversations."""
    texts, is_otlp = spans_of(sample)
    copies, conversations = [*map(template, texts)], -(-count // len(texts))
    order = [*range(conversations * len(texts))]
    random.Random(0).shuffle(order)
    del order[: int(len(order) * lost)]
    with path.open("w") as out:
        for start in range(0, len(order), BATCH):
            rows = [copies[one % len(texts)](one // len(texts)) for one in order[start : start + BATCH]]
            envelope = '{"resourceSpans": [{"scopeSpans": [{"spans": [%s]}]}]}\n'
            out.write(envelope % ",".join(rows) if is_otlp else "\n".join(rows) + "\n")
    return conversations


def measure(path):
    from refraction.offline.logs.importing import imported
    from refraction.offline.logs.rows import LogFiles

    start = time.process_time()
    with path.open() as lines:
        for line in lines:
            json.loads(line)
    parsed = time.process_time()
    rows = sum(not row.fault for row in imported(LogFiles([path])))
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10
    print(json.dumps([parsed - start, time.process_time() - parsed, rows, peak]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", nargs="*", default=(*USUAL, *OTHERS))
    parser.add_argument("--spans", type=int, default=100_000)
    parser.add_argument("--lost", type=float, default=0.0, help="the share of spans to leave out")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure)
    print(f"{'log':28}{'MB':>7}{'parse s':>9}{'import s':>10}{'ratio':>7}{'peak MB':>9}{'conversations':>15}")
    for sample in options.samples:
        with tempfile.TemporaryDirectory() as folder:
            expected = write(path := Path(folder, "log.jsonl"), sample, options.spans, options.lost)
            done = subprocess.run([sys.executable, __file__, "--measure", path], stdout=subprocess.PIPE, check=True)
            parse, whole, rows, peak = json.loads(done.stdout)
            size = path.stat().st_size >> 20
            assert rows == expected or options.lost, f"{sample}: {expected} conversations became {rows}"
            print(f"{sample:28}{size:7}{parse:9.2f}{whole:10.2f}{whole / parse:7.1f}{peak:9}{rows:15,}")
    return None


if __name__ == "__main__":
    main()
