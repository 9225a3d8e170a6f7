"""The ways in which a model gets a name nearly right. Each gives the candidates for one name."""

import re
from collections.abc import Iterator
from random import Random

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_NAMESPACES = ("functions.", "default_api.", "tool:", "client.", "mcp__toolbox__", "plugins/")
_SUFFIXES = ("Endpoint", "Function", "Request", "V1")
_DULL_WORD = re.compile("a|an|and|api|by|endpoint|for|from|given|in|is|it|its|of|on|or|that|the|this|to|with|[0-9]+")

# Written apart from the repair's own lexicon, and partly beyond it, so that the score is not a test of one table.
_OTHER_WORDS = {
    "get": ("fetch", "load", "request"),
    "search": ("find", "lookup", "locate"),
    "find": ("search", "discover"),
    "list": ("get", "enumerate"),
    "create": ("make", "register"),
    "generate": ("create", "produce"),
    "calculate": ("compute", "estimate"),
    "reserve": ("book",),
    "buy": ("purchase", "order"),
    "send": ("post", "deliver"),
    "details": ("info", "overview"),
    "reviews": ("ratings", "feedback"),
    "query": ("q", "keyword", "phrase"),
    "location": ("place", "area"),
    "destination": ("dest", "target"),
    "origin": ("source", "start"),
    "city": ("town",),
    "date": ("day",),
    "name": ("title",),
    "id": ("identifier", "code", "ref"),
    "number": ("num", "count"),
    "amount": ("sum", "value"),
    "price": ("cost",),
    "text": ("content",),
    "message": ("body", "msg"),
    "latitude": ("lat",),
    "longitude": ("lon", "long"),
    "arrival": ("checkin",),
    "departure": ("depart",),
    "car": ("vehicle",),
    "hotel": ("accommodation",),
    "movie": ("film",),
    "song": ("track",),
}


def split(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def join_like(name: str, words: list[str]) -> str:
    """The words, in the case and with the separator that `name` has."""
    if "_" in name or name.islower():
        return "_".join(word.capitalize() if name[0].isupper() else word for word in words)
    joined = "".join(word.capitalize() for word in words)
    return joined if name[0].isupper() else joined[:1].lower() + joined[1:]


def misspelt(name: str, random: Random) -> Iterator[str]:
    """One letter lost, doubled, swapped with the next, or replaced by its neighbour on a keyboard."""
    places = [place for place in range(1, len(name) - 1) if name[place : place + 2].isalpha() and name[place].islower()]
    if len(name) < 4 or not places:
        return
    place = random.choice(places)
    head, letter, tail = name[:place], name[place], name[place + 1 :]
    yield from (head + tail, head + letter * 2 + tail, head + tail[0] + letter + tail[1:])
    yield from (head + row[abs(row.index(letter) - 1)] + tail for row in _KEYBOARD if letter in row)


def restyled(name: str) -> Iterator[str]:
    if words := split(name):
        pascal = "".join(word.capitalize() for word in words)
        yield from ("_".join(words), "-".join(words), pascal, pascal[0].lower() + pascal[1:])


def decorated(name: str) -> Iterator[str]:
    yield from (namespace + name for namespace in _NAMESPACES)
    yield from (f"{name}_{suffix.lower()}" if "_" in name else name + suffix for suffix in _SUFFIXES)


def reworded(name: str, context: str, random: Random) -> Iterator[str]:
    """A word replaced, lost, moved, made plural, or borrowed from `context`."""
    words = split(name)
    if not words:
        return
    variants = [
        [*words[:place], random.choice(_OTHER_WORDS[word]), *words[place + 1 :]]
        for place, word in enumerate(words)
        if word in _OTHER_WORDS
    ]
    variants.append([*words[:-1], words[-1][:-1] if words[-1].endswith("s") else f"{words[-1]}s"])
    if len(words) > 1:
        lost = random.randrange(len(words))
        variants += [words[:lost] + words[lost + 1 :], [*words[1:], words[0]]]
    if borrowed := [word for word in _telling_words(context) if word not in words]:
        variants.append([random.choice(borrowed), *words])
    yield from (join_like(name, variant) for variant in variants if any(variant))


def paraphrased(name: str, description: str) -> Iterator[str]:
    """The name that a model makes up when it remembers only what the thing is for."""
    words = _telling_words(description)
    yield from (join_like(name, words[:count]) for count in (2, 3) if len(words) >= count)


def _telling_words(text: str) -> list[str]:
    return list(dict.fromkeys(word for word in split(text[:200]) if not _DULL_WORD.fullmatch(word)))
