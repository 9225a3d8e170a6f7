"""Two made-up forms of log that share no key with the real ones. A test copies them among those."""

from refraction.offline.logs.forms.form import Fragment, LogForm, Span, Transcript, exchange, request_in


class ChronicleForm(LogForm):
    title = "Zenith's chronicles"

    @staticmethod
    def recognises(row):
        return "omen" in row

    def read(self, row, file):
        span = Span(row["saga"], row["omen"], start=row["omen"], end=row["omen"])
        return exchange(span, request_in(row["plea"]), row["boon"], "keep the pleas", has_failed=False)


class DiaryForm(LogForm):
    """Each row has one message, and the rows of several conversations may be mixed."""

    title = "Zenith's diaries"

    @staticmethod
    def recognises(row):
        return "diary" in row

    def read(self, row, file):
        return [Fragment(row["diary"], 0, row)]

    def assemble(self, fragments):
        return [Transcript({}, [row["entry"] for row in fragments])]
