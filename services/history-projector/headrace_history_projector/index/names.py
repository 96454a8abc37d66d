"""Ids, names and tags in a form that every database can hold and index."""

from hashlib import sha256

from headrace.limits import MAX_ID_LENGTH

_DIGEST_LENGTH = 16
_LONGEST = MAX_ID_LENGTH + 1 + _DIGEST_LENGTH
_LAST_CHARACTER = chr(0x10FFFF)


def stored(name: str) -> str:
    """A legal name is unchanged. Any other is found by itself, and by what this returns."""
    if len(name) <= _LONGEST and "\0" not in name:
        return name
    digest = sha256(name.encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{_without_nul(name[:MAX_ID_LENGTH])}…{digest}"


def beginning_with(prefix: str) -> tuple[str, str]:
    """A range, because LIKE has wildcards, may ignore case and may not use the index."""
    first = _without_nul(prefix)
    return first, first + _LAST_CHARACTER * _LONGEST


def _without_nul(text: str) -> str:
    return text.replace("\0", "\N{SYMBOL FOR NULL}")
