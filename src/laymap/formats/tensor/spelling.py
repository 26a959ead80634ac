"""Spellings of numbers that real files use and the row parsers refuse, rewritten by the block."""

import re
from decimal import Decimal

_D_TO_E = bytes.maketrans(b"dD", b"ee")
_FLOAT = rb"(?<!\S)([-+]?\d{1,40}+(?=[.eE])(?:\.\d{0,40}+)?(?:[eE][-+]?\d{1,3}+)?)"
_ANY_FLOAT = re.compile(_FLOAT + rb"(?!\S)")
_LAST_FLOAT = re.compile(_FLOAT + rb"(?=[ \t]*+(?:[\r\n]|\Z))")


def standard_exponents(block: bytes) -> bytes:
    """Turn Fortran's `1.5D+02` into `1.5e+02`."""
    return block.translate(_D_TO_E) if b"d" in block or b"D" in block else block


def integer_values(block: bytes, *, has_indices: bool) -> bytes:
    """Turn values such as `3.0` and `1e+05` into integers, exactly. Fractions stay as they are."""
    block = standard_exponents(block)
    if not any(sign in block for sign in b".eE"):
        return block
    parts = (_LAST_FLOAT if has_indices else _ANY_FLOAT).split(block)
    integers = {word: _as_integer(word) for word in set(parts[1::2])}
    parts[1::2] = map(integers.__getitem__, parts[1::2])
    return b"".join(parts)


def _as_integer(word: bytes) -> bytes:
    numerator, denominator = Decimal(word.decode()).as_integer_ratio()
    return b"%d" % numerator if denominator == 1 else word
