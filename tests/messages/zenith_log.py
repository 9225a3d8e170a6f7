"""A made-up form of log that shares no key with the real ones. A test copies it among them."""

from refraction.offline.logs.forms.form import LogForm, Span, exchange, request_in


class ChronicleForm(LogForm):
    title = "Zenith's chronicles"

    @staticmethod
    def recognises(row):
        return "omen" in row

    def read(self, row, file):
        span = Span(row["saga"], row["omen"], start=row["omen"], end=row["omen"])
        return exchange(span, request_in(row["plea"]), row["boon"], "keep the pleas", has_failed=False)
