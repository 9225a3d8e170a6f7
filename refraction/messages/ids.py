"""Ids and names of calls that every provider accepts."""

import hashlib
import re
import string

_ALPHABET = string.ascii_letters + string.digits
_LENGTH = 9
"""Mistral's older tokenizers refuse an id that is not nine letters or digits."""


def short_id(seed: str) -> str:
    """An id that every provider takes."""
    digest = hashlib.sha256(seed.encode(errors="surrogatepass")).digest()
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest[:_LENGTH])


def derived_id(parent: str, suffix: str) -> str:
    """The id of a call that is made from another. It is a short one if that one's is."""
    is_short = len(parent) == _LENGTH and parent.isascii() and parent.isalnum()
    return short_id(parent + suffix) if is_short else parent + suffix


def fit_name(name: str) -> str:
    """The nearest name of a tool that providers accept."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
