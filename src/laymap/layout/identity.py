"""A text that changes whenever a layout's declaration does, for the keys of the cache."""

import types
from collections.abc import Mapping

from laymap.layout.declaration import Declaration, declaration_of, is_layout
from laymap.layout.expressions import Expression, call_of, field_of
from laymap.layout.field import Field
from laymap.layout.scalars import ScalarType


def identity_of(value: object, seen: dict[int, object] | None = None) -> str:
    """Describe a layout, or any part of its declaration, in the same way in every process."""
    seen = {} if seen is None else seen
    if isinstance(value, Declaration | Field | types.FunctionType):
        if id(value) in seen:
            return f"#{list(seen).index(id(value))}"
        seen[id(value)] = value
    parts = _parts_of(value)
    if parts is None:
        return repr(value)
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
        ]
    if isinstance(value, types.FunctionType):
        return [value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, Mapping):
        return list(value.items())
    return list(value) if isinstance(value, list | tuple) else None
