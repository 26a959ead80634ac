"""`laymap get`"""

import codecs
import inspect
import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from laymap.arrays import ArrayMap
from laymap.cli.display import print_json, progress, terminal_width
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
from laymap.layout import LazyArray, decode, native
from laymap.layout.declaration import declaration_of, is_layout
from laymap.records import RecordSet
from laymap.storage import Bytes, atomic_write

_STEP = re.compile(r"\.?([A-Za-z]\w*)|\[([^\]]*)\]")
_SHOWN_BYTES, _DUMPED_BYTES = 1024, 256
_SHOWN_ELEMENTS = 200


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
        print_json(_plain(value))
    elif is_bytes and not sys.stdout.isatty():
        sys.stdout.buffer.write(bytes(value))
    else:
        print("\n".join(map(printable, _text(value, isinstance(opened, RecordSet)).splitlines())))


def _lookup(opened: Any, name: str, is_key: bool) -> Any:
    try:
        if isinstance(opened, RecordSet):
            if is_key:
                return opened.by_key(name)
            if first := re.match(r"-?\d+", name):
                return _follow(opened[int(first[0])], name[first.end() :])
            raise typer.BadParameter("name a record by its position, or by its key with --key")
        if isinstance(opened, ArrayMap):
            stem, bracket, rest = name.partition("[")
            for known in (opened, opened.metadata):
                if name in known:
                    return known[name]
                if stem in known:
                    return _follow(known[stem], bracket + rest)
        return _follow(opened, name)
    except (LookupError, AttributeError, TypeError):
        raise typer.BadParameter(f"it has no {name!r}; `laymap info` says what it has") from None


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
    as_npy = is_array and (not is_bytes or target.suffix.lower() == ".npy")
    if as_npy and target.suffix.lower() != ".npy":
        raise typer.BadParameter("an array is written as .npy; give the file that suffix")
    with atomic_write(target) as file:
        if as_npy:
            array = np.asarray(value)
            # .npy has no name for bfloat16 and the 8-bit floats, all of which float32 holds.
            is_foreign = array.dtype.type.__module__ == "ml_dtypes"
            np.save(file, native(array).astype(np.float32) if is_foreign else array)
        else:
            file.write(
                bytes(value) if is_bytes else json.dumps(_plain(value), default=str).encode()
            )


def _plain(value: Any) -> Any:
    if is_layout(type(value)):
        value = {name: getattr(value, name) for name in declaration_of(type(value)).fields}
    if isinstance(value, np.ndarray | np.generic | LazyArray):
        array = native(np.asarray(value))
        return array.tolist() if array.size else []  # An empty one may have any number of rows.
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, bytes):
        return decode(value)
    return (
        list(map(_plain, value))
        if isinstance(value, Sequence) and type(value) is not str
        else value
    )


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
        array = native(np.asarray(value))
        shown = np.array2string(array, terminal_width(), threshold=_SHOWN_ELEMENTS)
        return f"{array.dtype.name} {array.shape}\n{shown}"
    if isinstance(value, dict):
        return "\n".join(f"{name}: {_text(item, in_record)}" for name, item in value.items())
    if isinstance(value, tuple) and any(isinstance(item, np.ndarray) for item in value):
        return "\n".join(_text(item, in_record) for item in value)
    return str(value)
