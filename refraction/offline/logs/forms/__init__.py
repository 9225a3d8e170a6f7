"""The forms of log whose rows must be joined into conversations. To add one, write its module and list it here."""

from refraction.model.values import Json
from refraction.offline.logs.forms.form import LogForm
from refraction.offline.logs.forms.langfuse import Langfuse
from refraction.offline.logs.forms.langsmith import LangSmith
from refraction.offline.logs.forms.litellm import LiteLlm
from refraction.offline.logs.forms.opentelemetry import OpenTelemetry
from refraction.offline.logs.forms.transcripts import Transcripts

FORMS: tuple[type[LogForm], ...] = (OpenTelemetry, LangSmith, LiteLlm, Langfuse, Transcripts)
"""A row is the first one's that recognises it."""

HOLDERS = frozenset(key for form in FORMS for key in form.holders)
KNOWN = (
    f"The known forms are: {'; '.join(form.title for form in FORMS)}; Refraction's audit log; and JSON rows with "
    "`messages` that have roles, `generated_text`, `calls`, `output` or a provider's reply"
)


def form_of(row: Json) -> type[LogForm] | None:
    if type(row) is dict:
        for form in FORMS:
            if form.recognises(row):
                return form
    return None
