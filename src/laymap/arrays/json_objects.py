"""JSON objects in which no key may come twice."""

import json
from typing import Any

from laymap.errors import FormatError

MAX_JSON_BYTES = 100_000_000


def parse_object(data: bytes, what: str) -> dict[str, Any]:
    """Parse a JSON object. Inner objects stay tuples of pairs, so that repeated keys show."""
    try:
        return members(json.loads(data.decode(), object_pairs_hook=tuple), what)
    except FormatError:
        raise
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None


def members(pairs: object, what: str) -> dict[str, Any]:
    """Turn an inner object of `parse_object` into a dict."""
    if type(pairs) is not tuple:
        raise FormatError(f"{what} is not a JSON object")
    found = dict(pairs)
    if len(found) < len(pairs):
        repeated = next(key for key, _ in pairs if found.pop(key, found) is found)
        raise FormatError(f"{what} has the key {repeated!r} twice")
    return found
