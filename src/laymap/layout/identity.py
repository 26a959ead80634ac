"""A text that changes whenever a declaration or an option does, for the keys of the cache."""

import enum
import hashlib
import os
import pickle
import struct
import types
from collections.abc import Mapping

import numpy as np

from laymap.layout.declaration import Declaration, declaration_of, is_layout
from laymap.layout.expressions import Expression, call_of, field_of
from laymap.layout.field import MISSING, Field
from laymap.layout.scalars import ScalarType

_SPELT_OUT = (type(None), type(MISSING), int, float, str, bytes, enum.Enum, type, np.dtype)
_HIDDEN = ("__", "_abc_")
"""Members that Python adds to a class."""


def identity_of(value: object, seen: dict[int, object] | None = None) -> str:
    """Describe a layout, a function or any other value in the same way in every process."""
    seen = {} if seen is None else seen
    if isinstance(value, Declaration | Field | types.FunctionType):
        if id(value) in seen:
            return f"#{list(seen).index(id(value))}"
        seen[id(value)] = value
    parts = _parts_of(value)
    if parts is None:
        return repr(value) if isinstance(value, _SPELT_OUT) else _digest(value)
    return f"{type(value).__name__}({','.join(identity_of(part, seen) for part in parts)})"


def _parts_of(value: object) -> list[object] | None:
    if isinstance(value, type) and is_layout(value):
        return [declaration_of(value)]
    if isinstance(value, Declaration):
        return [value.order, value.fields]
    if type(value) is Expression:
        return [field_of(value) or call_of(value) or value._evaluate]
    if isinstance(value, ScalarType):
        return [value.dtypes]
    if isinstance(value, Field):
        # What a field works out on first use says nothing new.
        lazy = [name for name in vars(value) if hasattr(type(value), name) or name == "_framings"]
        return [
            {name: part for name, part in vars(value).items() if name not in lazy},
            value.default,
            _own_members(type(value)),
        ]
    if isinstance(value, types.FunctionType):
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        used = [] if _is_ours(value) else _used_in(value.__globals__, _names_in(value.__code__))
        return [value.__code__, enclosed, value.__defaults__, value.__kwdefaults__, used]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, struct.Struct):
        return [value.format]
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, set | frozenset):
        return [*sorted(map(identity_of, value))]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, Mapping):
        return list(value.items())
    return list(value) if isinstance(value, list | tuple) else None


def _own_members(cls: type) -> list[object]:
    """The methods and constants that a user's subclass adds."""
    own = [base for base in cls.__mro__ if issubclass(base, Field) and not _is_ours(base)]
    return [item for base in own for item in vars(base).items() if not item[0].startswith(_HIDDEN)]


def _is_ours(value: object) -> bool:
    return (value.__module__ or "").startswith("laymap.")


def _names_in(code: types.CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*code.co_names, *(name for nested in inner for name in _names_in(nested))]


def _used_in(namespace: Mapping[str, object], names: list[str]) -> list[object]:
    """The globals that code may read, and what it may read of the modules and classes there."""
    used = [namespace[name] for name in names if name in namespace]
    holders = [vars(value) for value in used if isinstance(value, types.ModuleType | type)]
    return used + [holder[name] for holder in holders for name in names if name in holder]


def _digest(value: object) -> str:
    """Of the whole content, since a `repr` may leave some out."""
    try:
        return hashlib.sha256(pickle.dumps(value)).hexdigest()
    except (pickle.PickleError, TypeError, AttributeError):
        return os.urandom(16).hex()  # What cannot be described must match nothing.
