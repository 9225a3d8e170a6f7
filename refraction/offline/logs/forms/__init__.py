"""The forms of log whose rows must be joined into conversations. Each `LogForm` in a module here is found by itself."""

from importlib import import_module
from pkgutil import iter_modules

from refraction.model.values import Json
from refraction.offline.logs.forms.form import FORMS as FORMS
from refraction.offline.logs.forms.form import LogForm

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

_WITH_ROWS = [form for form in FORMS if form.recognises is not LogForm.recognises]
HOLDERS = frozenset(key for form in FORMS for key in form.holders)
KNOWN = (
    f"The known forms are: {'; '.join(form.title for form in FORMS)}; Refraction's audit log; and JSON rows with "
    "`messages` that have roles, `generated_text`, `calls`, `output` or a provider's reply"
)


def form_of(row: Json) -> type[LogForm] | None:
    if type(row) is dict:
        for form in _WITH_ROWS:
            if form.recognises(row):
                return form
    return None
