"""The syntax of `$label.key$`, and the rule for when such text is a reference."""

import re
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from refraction.model.lazy import cached_property
from refraction.model.names import memoized
from refraction.model.values import EACH, Path, show_index

# Possessive, so that the scan is linear on hostile text.
LABEL = r"[^\W\d][\w-]*+"
# A key does not end in a space, or `cp $src.name $dst` would hold one.
KEYS = r"(?:\.[^$.\[\]\n]++(?<! )|\[[^$\[\]\n]*+\])*+"
_CANDIDATE = re.compile(rf"\$({LABEL})({KEYS})\$")
_KEY = re.compile(r"\.([^.\[\]]+)|\[(-?[0-9]{1,9}|\*)\]|\[([^\]]*)\]")
_PLAIN_KEY = re.compile(r"[^.\[\]]+(?<! )")
_LABEL = re.compile(LABEL)
_USUAL_STEM = "var"


class Reference(NamedTuple):
    """A reference, and its span in the string that holds it."""

    label: str
    keys: Path
    start: int
    end: int

    def is_whole(self, text: str) -> bool:
        return self.end - self.start == len(text)


def bare(label: str) -> str:
    """Return a step's label as references write it: `$var1` becomes `var1`."""
    return label.strip("$")


def is_label(text: str) -> bool:
    """Whether a reference can name this text."""
    return _LABEL.fullmatch(text) is not None


@memoized
def split_label(label: str) -> tuple[str, int | None]:
    """Split a label into its stem and its number: `var_12` gives `("var", 12)`."""
    stem = label.rstrip("0123456789")
    digits = label[len(stem) :]
    return stem.rstrip("_-").lower(), int(digits) if 0 < len(digits) < 10 else None


def label_stem(labels: Iterable[str]) -> str:
    """Return what a new label should start with, to be in the style of a sequence's own."""
    numbered = (label for label in labels if is_label(label) and split_label(label)[1] is not None)
    return next(numbered, _USUAL_STEM).rstrip("0123456789")


@memoized
def parse_keys(text: str) -> Path:
    return tuple(
        key or (EACH if index == "*" else int(index) if index else quoted.strip("'\""))
        for key, index, quoted in _KEY.findall(text)
    )


@memoized
def whole_reference(text: str) -> Reference | None:
    match = _CANDIDATE.fullmatch(text)
    return Reference(match[1], parse_keys(match[2]), 0, len(text)) if match else None


def show_reference(label: str, keys: Path = ()) -> str:
    text = f"${label}"
    for key in keys:
        if isinstance(key, int):
            text += show_index(key)
        else:
            text += f".{key}" if key.isidentifier() or _PLAIN_KEY.fullmatch(key) else f'["{key}"]'
    return f"{text}$"


def show_keys(keys: Path) -> str:
    """Write a key path as a reference or a `Mapping` does: `hotels[0].id`."""
    return show_reference("", keys)[1:-1].removeprefix(".")


class Syntax:
    """Tells references from prices, shell and LaTeX, given the names in use.

    With `guess` off, only the given names make references.
    """

    def __init__(self, names: Iterable[str], *, guess: bool = True) -> None:
        self.names = frozenset(names)
        self.guess = guess

    def find(self, text: str) -> list[Reference]:
        if text[:1] == "$" == text[-1] and (whole := whole_reference(text)) and whole.label in self.names:
            return [whole]  # by far the commonest case
        return [reference for reference in self.scan(text) if not is_escaped(text, reference)]

    def scan(self, text: str) -> Iterator[Reference]:
        """Find the references in a string, escaped ones included."""
        position = 0
        while match := _CANDIDATE.search(text, position):
            label, keys = match.groups()
            start, position = match.span()
            if label in self.names or (self.guess and self._looks_meant(match)):
                yield Reference(label, parse_keys(keys) if keys else (), start, position)
            else:
                position -= 1  # its closing sign may open the next one

    def _looks_meant(self, match: re.Match[str]) -> bool:
        (label, keys), whole = match.groups(), match[0] == match.string
        if not (keys or self._numbered_stems) and _opens_next(match):
            return False
        if whole and keys.startswith((".", "[")) and ("." in keys or len(label) > 1):
            return True
        # `$x1$` and `$x_1$` are mathematics, unless the labels really are x1, x2 and so on, and it is used as one.
        stem, number = split_label(label)
        if self.is_numbered(label):
            return whole or bool(keys) or len(stem) > 1
        return number is not None and bool(self._numbered_stems) and len(stem) > 2 and (whole or bool(keys))

    def is_numbered(self, label: str) -> bool:
        """Whether a label would belong to a numbered run such as var1, var2."""
        stem, number = split_label(label)
        return number is not None and (stem == _USUAL_STEM or stem in self._numbered_stems)

    @cached_property
    def _numbered_stems(self) -> Container[str]:
        return {stem for stem, number in map(split_label, self.names) if number is not None}


def lookalikes(text: str) -> Iterator[Reference]:
    """Yield whatever reads `$name.key$`, reference or not. It skips mathematics (`$x.y$`) and shell (`$a.b/$c`)."""
    for match in _CANDIDATE.finditer(text):
        if len(match[1]) > 1 and match[2].startswith(".") and not _opens_next(match):
            yield Reference(match[1], parse_keys(match[2]), *match.span())


def _opens_next(match: re.Match[str]) -> bool:
    """Whether the closing sign may open a variable of a shell or of PHP, as in `$var1$var2`."""
    following = match.string[match.end() : match.end() + 1]
    return following.isidentifier() or following == "{"


def is_escaped(text: str, reference: Reference) -> bool:
    return reference.start > 0 and text[reference.start - 1] == "\\"


def can_write(keys: Path) -> bool:
    """Whether a reference can name this key path. A real result may have any text for a key."""
    text = show_reference("step", keys)
    return Syntax(["step"]).find(text) == [Reference("step", keys, 0, len(text))]
