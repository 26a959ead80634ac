"""`laymap get`"""

import codecs
import contextlib
import inspect
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from laymap.arrays import ArrayMap
from laymap.arrays.metadata import plain
from laymap.cli.display import json_text, print_json, progress, terminal_width
from laymap.cli.options import (
    AsJson,
    AsRecords,
    Force,
    FormatName,
    LayoutName,
    OpenerOptions,
    refuse_overwrite,
    target_of,
)
from laymap.errors import printable
from laymap.layout import LazyArray, native
from laymap.layout.tables import Table
from laymap.records import RecordSet
from laymap.storage import Bytes, atomic_write

_STEP = re.compile(r"\.?([A-Za-z]\w*)|\[([^\]]*)\]")
_SHOWN_BYTES, _DUMPED_BYTES = 1024, 256
_SHOWN_ELEMENTS = 200
_OUTER_ROWS = np.array([0, 1, 2, 3, -3, -2, -1])
"""numpy shows three at each end, and dots for the one between."""


def get(
    path: Annotated[str, typer.Argument(help="A file, a folder, or a glob of shards.")],
    name: Annotated[
        str,
        typer.Argument(
            help="An array's name, a record's position, or a field such as means[0] or mdef.n_sen."
        ),
    ],
    target: Annotated[
        Path | None, typer.Argument(help="A file for it: arrays as .npy, bytes as they are.")
    ] = None,
    key: Annotated[bool, typer.Option("--key", help="NAME is a record's key.")] = False,
    options: OpenerOptions = None,
    format: FormatName = None,
    layout: LayoutName = None,
    as_records: AsRecords = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Show one array, field or record, or write it to a file."""
    if target is not None:
        refuse_overwrite(force, target)
    with progress("Reading"):
        opened = target_of(path, options, format, layout, as_records).open()
        value = _lookup(opened, name, key)
    is_bytes = isinstance(value, bytes) or (isinstance(opened, RecordSet) and _is_payload(value))
    if target is not None:
        _write(target, value, is_bytes)
    elif as_json:
        print_json(plain(value))
    elif is_bytes and not sys.stdout.isatty():
        sys.stdout.buffer.write(bytes(value))
    else:
        print("\n".join(map(printable, _text(value, isinstance(opened, RecordSet)).splitlines())))


def _lookup(opened: Any, name: str, is_key: bool) -> Any:
    try:
        if isinstance(opened, RecordSet):
            if is_key:
                return _by_key(opened, name)
            if first := re.match(r"-?\d+", name):
                return _follow(opened[int(first[0])], name[first.end() :])
            raise typer.BadParameter("name a record by its position, or by its key with --key")
        if isinstance(opened, ArrayMap):
            return _in_array_map(opened, name)
        return _follow(opened, name)
    except IndexError as error:
        raise typer.BadParameter(f"{name!r}: {error}") from None
    except (LookupError, AttributeError, TypeError):
        raise typer.BadParameter(f"it has no {name!r}; `laymap info` says what it has") from None


def _cuts(name: str) -> list[tuple[str, str]]:
    """Each way to end a name before its steps, longest first: it may hold dots and brackets."""
    places = [step.start() for step in re.finditer(r"[.[]|\Z", name)]
    return [(name[:place], name[place:]) for place in reversed(places)]


def _by_key(records: RecordSet[Any], name: str) -> Any:
    for stem, steps in _cuts(name):
        with contextlib.suppress(KeyError):
            return _follow(records.by_key(stem), steps)
    raise KeyError(name)


def _in_array_map(arrays: ArrayMap, name: str) -> Any:
    for stem, steps in _cuts(name):
        if stem in arrays:
            is_quantised = arrays.entries[stem].dequantize is not None
            return _follow(arrays.dequantized(stem) if is_quantised else arrays[stem], steps)
        if stem in arrays.metadata:
            return _follow(arrays.metadata[stem], steps)
    return _follow(arrays, name)


def _follow(value: Any, steps: str) -> Any:
    """Take public attributes and indexes, and call nothing."""
    if _STEP.sub("", steps):
        raise KeyError(steps)
    for attribute, index in _STEP.findall(steps):
        if attribute:
            value = value[attribute] if isinstance(value, dict) else getattr(value, attribute)
        elif re.fullmatch(r"[-\d:, ]+", index) and not isinstance(value, Mapping):
            parts = tuple(map(_index, index.split(",")))
            value = value[parts if len(parts) > 1 else parts[0]]
        else:
            value = value[index]
        if inspect.isroutine(value):
            raise KeyError(attribute)
    return value


def _index(text: str) -> int | slice:
    bounds = [int(bound) if bound.strip() else None for bound in text.split(":")]
    return slice(*bounds) if ":" in text else int(text)


def _is_payload(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 1


def _write(target: Path, value: Any, is_bytes: bool) -> None:
    is_array = isinstance(value, np.ndarray | LazyArray) and not value.dtype.hasobject
    as_npy = target.suffix.lower() == ".npy"
    if is_array and not (as_npy or is_bytes):
        raise typer.BadParameter("an array is written as .npy; give the file that suffix")
    if as_npy and not (is_array or isinstance(value, np.generic | int | float)):
        raise typer.BadParameter("it is no array; give the file another suffix than .npy")
    with atomic_write(target) as file:
        if as_npy:
            array = np.asarray(value)
            # .npy has no name for bfloat16 and the 8-bit floats, all of which float32 holds.
            is_foreign = array.dtype.type.__module__ == "ml_dtypes"
            np.save(
                file, native(array).astype(np.float32) if is_foreign else array, allow_pickle=False
            )
        else:
            file.write(bytes(value) if is_bytes else json_text(plain(value)).encode())


def _payload_text(payload: Bytes) -> str:
    """The start of a payload: as text if it is that, and else as a hex dump."""
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(
        payload[:_SHOWN_BYTES].tobytes(), final=len(payload) <= _SHOWN_BYTES
    )
    if "".join(text.split()).isprintable():
        return text + f" ... ({len(payload):,} bytes)" * (len(payload) > _SHOWN_BYTES)
    lines = [f"{len(payload):,} bytes"]
    for start in range(0, min(len(payload), _DUMPED_BYTES), 16):
        row = payload[start : start + 16].tobytes()
        lines.append(f"{start:04x}  {row.hex(' '):47}  {re.sub(rb'[^ -~]', b'.', row).decode()}")
    return "\n".join(lines + ["..."] * (len(payload) > _DUMPED_BYTES))


def _text(value: Any, in_record: bool) -> str:
    if in_record and _is_payload(value):
        return _payload_text(value)
    if isinstance(value, np.ndarray | LazyArray):
        return f"{value.dtype.name} {value.shape}\n{_array_text(value)}"
    if isinstance(value, dict):
        return "\n".join(f"{name}: {_text(item, in_record)}" for name, item in value.items())
    if isinstance(value, tuple) and any(isinstance(item, np.ndarray) for item in value):
        return "\n".join(_text(item, in_record) for item in value)
    if isinstance(value, Table):
        shown = ", ".join(map(repr, value[:_SHOWN_ELEMENTS]))
        return f"{len(value):,} items\n{shown}" + ", ..." * (len(value) > _SHOWN_ELEMENTS)
    return str(value)


def _array_text(array: NDArray[Any] | LazyArray) -> str:
    """A large array's outer values. Of a lazy one, only the outer rows are decoded."""
    is_cut = array.size > _SHOWN_ELEMENTS
    if is_cut and isinstance(array, LazyArray) and len(array) > len(_OUTER_ROWS):
        array = array[_OUTER_ROWS % len(array)]
    threshold = 0 if is_cut else _SHOWN_ELEMENTS
    return np.array2string(native(np.asarray(array)), terminal_width(), threshold=threshold)
