"""Phones and word positions as callers give them: by name or by id, one or many."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from laymap.formats.sphinx.sequences import Ids
from laymap.layout import decode

NO_CONTEXT = -1


class Names(dict[Any, int]):
    """Maps names, and ids themselves, to ids. A name may differ in case if that leaves no doubt."""

    def __init__(self, names: Sequence[str], what: str) -> None:
        self.count = len(names)
        self.what = what
        self._folded: dict[str, list[str]] = {}
        for index, name in enumerate(names):
            self[index] = index
            self.setdefault(name, index)
            self._folded.setdefault(name.casefold(), []).append(name)

    def __missing__(self, key: Any) -> int:
        if isinstance(key, bytes):
            return self[decode(key)]
        if not isinstance(key, str):
            # An id's range is for the caller to check, which knows whether it may be absent.
            return NO_CONTEXT if key is None else operator.index(key)
        matches = self._folded.get(key.casefold(), [])
        if len(matches) > 1:
            raise KeyError(f"the {self.what} {key!r} could be any of {', '.join(matches)}")
        if not matches:
            raise KeyError(f"no {self.what} is named {key!r}")
        return self[matches[0]]

    def ids(self, keys: Any) -> Ids:
        """Translate one key or an array of them. Integers pass as they are, unchecked."""
        if isinstance(keys, np.ndarray) and keys.dtype.kind in "iu":
            return keys
        given = np.asarray(keys, object)
        found = np.fromiter(map(self.__getitem__, given.reshape(-1).tolist()), np.intp, given.size)
        return found.reshape(given.shape)
