"""Filling in what a layout's constructor call leaves out: counts, defaults and fixed values."""

from typing import Any

from laymap.layout.cursor import Cursor
from laymap.layout.declaration import Declaration
from laymap.layout.derived import Bits, Computed
from laymap.layout.expressions import NotYetKnown, evaluate, field_of
from laymap.layout.field import MISSING


def complete(declaration: Declaration, attributes: dict[str, Any]) -> None:
    """Give a value to each of a new instance's attributes that is `MISSING`."""
    fields = declaration.fields
    implied: dict[object, Any] = {
        field_of(declared): actual
        for name, field in reversed(list(fields.items()))
        if attributes[name] is not MISSING
        for declared, actual in field.sizes(attributes[name])
    }
    for name, field in fields.items():
        part = implied.get(field) if attributes[name] is MISSING else attributes[name]
        if isinstance(field, Bits) and part is not None:
            implied[field.word] = implied.get(field.word, 0) | part << field.lowest
    scope = Cursor(None)
    for name, field in fields.items():
        if attributes[name] is MISSING:
            try:
                attributes[name] = (
                    implied[field] if field in implied else evaluate(field.default, scope)
                )
            except (NotYetKnown, KeyError):
                attributes[name] = None if isinstance(field, Computed) else MISSING
        if attributes[name] is MISSING:
            raise TypeError(f"{declaration.cls.__name__}() needs a value for {name!r}")
        scope.values[field] = attributes[name]
