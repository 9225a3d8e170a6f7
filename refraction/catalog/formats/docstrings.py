"""A function's description, and its parameters', from a docstring in Google's, NumPy's or Sphinx's style."""

import inspect
import re

_PARAMETER_HEADINGS = ("args", "arguments", "parameters", "params", "keyword args", "keyword arguments", "attributes")
_OTHER_HEADINGS = ("returns", "return", "yields", "raises", "example", "examples", "note", "notes", "see also")
_SPHINX_PARAMETER = re.compile(r":(?:param|arg|keyword)\s+(?:[^:]*\s)?(\w+):(.*)")
_SPHINX_FIELD = re.compile(r":\w[^:]*:(?!`)")
_GOOGLE_ENTRY = re.compile(r"(?:- )?\*{0,2}(\w+)\s*(?:\(.*?\))?\s*:(.*)")
_NUMPY_ENTRY = re.compile(r"\*{0,2}(\w+)\s*(?::.*)?()")


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    lines = inspect.cleandoc(text).splitlines()
    description: list[str] = []
    parameters: dict[str, list[str]] = {}
    current = description
    entry: re.Pattern[str] | None = None
    entry_indent = None
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        content, indent = line.strip(), len(line) - len(line.lstrip())
        heading = content.removesuffix(":").lower()
        underlined = following.strip().startswith("---")
        if heading in _PARAMETER_HEADINGS + _OTHER_HEADINGS and (underlined or content.endswith(":")):
            style = _NUMPY_ENTRY if underlined else _GOOGLE_ENTRY
            current, entry, entry_indent = [], style if heading in _PARAMETER_HEADINGS else None, None
        elif match := _SPHINX_PARAMETER.fullmatch(content):
            current = parameters[match[1]] = [match[2]]
        elif _SPHINX_FIELD.match(content):
            current = []
        elif entry and entry_indent in (None, indent) and (match := entry.fullmatch(content)):
            current = parameters[match[1]] = [match[2]]
            entry_indent = indent
        else:
            current.append(line)
    notes = {name: " ".join(" ".join(parts).split()) for name, parts in parameters.items()}
    return "\n".join(description).strip(), notes
