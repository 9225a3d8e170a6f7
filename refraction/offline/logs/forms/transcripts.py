"""The transcripts of coding agents. `messages/transcripts` reads them, and this says which rows belong together."""

from collections.abc import Iterable, Iterator

from refraction.messages.fields import text_at
from refraction.messages.transcripts import agent_of, read_transcript, subagent_of
from refraction.model.values import Json
from refraction.offline.logs.forms.form import Fragment, LogEvent, LogForm, Object, Transcript, is_trace, seconds


class TranscriptForm(LogForm):
    title = "the transcripts of Claude Code, Codex and Gemini CLI"
    rank = 3

    def __init__(self) -> None:
        self._file, self._key, self._follows_header = "", "", False

    @staticmethod
    def recognises(row: Object) -> bool:
        return agent_of(row) is not None and (not is_trace(row) or "projectHash" in row)

    def adopts(self, row: Object) -> bool:
        return "type" in row and not is_trace(row)

    def read(self, row: Object, file: str) -> Iterable[LogEvent]:
        agent = agent_of(row)
        if agent in (None, "claude-code"):  # each row that matters names its session
            return [Fragment(f"{row.get('sessionId', file)} {subagent_of(row)}", 0, row)] if "uuid" in row else ()
        session = _session_of(row)
        # A subagent's rollout may open with its own header and then its parent's.
        if file != self._file or (session and not self._follows_header):
            self._file, self._key = file, session or file
        self._follows_header = bool(session) and agent == "codex"
        return [Fragment(self._key, 0, row)]

    def assemble(self, fragments: Iterator[Json]) -> Iterable[LogEvent]:
        rows = _in_order([*fragments])
        subagent = subagent_of(rows[0])
        entries = read_transcript(rows, subagent)
        session = "/".join(filter(None, (_session_of(rows[0]), subagent)))
        times = [seconds(entry.timestamp) for entry in entries]
        folders = (text_at(row, "cwd") or text_at(row, "payload", "cwd") for row in rows)
        context = {"session": session, "agent": agent_of(rows[0]), "cwd": next(filter(None, folders), None)}
        return (
            [Transcript(context, [entry.message for entry in entries], times, is_coding_agent=True)] if entries else ()
        )


def _session_of(row: Object) -> str:
    return text_at(row, "payload", "id") if row.get("type") == "session_meta" else text_at(row, "sessionId")


def _in_order(rows: list[Object]) -> list[Object]:
    """Keep the order of the files, unless one of Claude Code's rows stands before its parent."""
    if "uuid" not in rows[0]:
        return [*{repr(row): row for row in rows}.values()]  # the same file may be given twice
    places = {text_at(row, "uuid"): place for place, row in reversed([*enumerate(rows)])}
    parents = [places.get(text_at(row, "parentUuid") or " ", -1) for row in rows]
    if all(parent < place for place, parent in enumerate(parents)):
        return rows
    ordered: dict[int, None] = {}
    for place in sorted(range(len(rows)), key=lambda place: text_at(rows[place], "timestamp")):
        line: dict[int, None] = {}
        while place >= 0 and place not in ordered and place not in line:
            line[place], place = None, parents[place]
        ordered |= dict.fromkeys(reversed(line))
    return [rows[place] for place in ordered]
