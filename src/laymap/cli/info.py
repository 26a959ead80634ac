"""`laymap info`"""

import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from laymap.arrays import ArrayMap, Entry
from laymap.cli.display import print_facts, print_json, print_table, progress, size_text
from laymap.cli.options import (
    AsJson,
    AsRecords,
    FormatName,
    LayoutName,
    OpenerOptions,
    PathsArgument,
    target_of,
)
from laymap.layout import Extent, byte_map
from laymap.layout.bytemap import PADDING
from laymap.records import RecordSet

_BRIEF_ROWS = 10


def info(
    paths: PathsArgument,
    everything: Annotated[
        bool, typer.Option("--byte-map", help="Show whole tables, and where each field lies.")
    ] = False,
    options: OpenerOptions = None,
    format: FormatName = None,
    layout: LayoutName = None,
    as_records: AsRecords = False,
    as_json: AsJson = False,
) -> None:
    """Say what a model or a dataset is and holds."""
    path = paths[0] if len(paths) == 1 else paths
    target = target_of(path, options, format, layout, as_records)
    with progress("Reading"), target.open() as opened:
        own = type(opened).summary(opened)  # A layout's field may have the method's name.
        facts = {"path": path, "format": target.title, "mapped": opened.mapped, **own}
        extents = byte_map(opened)
        entries = list(opened.entries.values()) if isinstance(opened, ArrayMap) else []
        is_record_set = isinstance(opened, RecordSet)
    if as_json:
        print_json({**facts, "byte_map": [extent._asdict() for extent in extents]})
        return
    files = [(file, list(rows)) for file, rows in itertools.groupby(extents, lambda row: row.file)]
    has_tables = print_facts(facts, None if everything else _BRIEF_ROWS)
    if everything:
        for file, rows in files:
            print_table(f"{file} ({size_text(_size(rows))})", list(map(_field_row, rows)))
    elif entries and not has_tables:
        print_table("arrays by module", _module_rows(entries), _BRIEF_ROWS)
    elif len(files) == 1 and not is_record_set and not has_tables:
        fields = [row for row in extents if row.field != PADDING]
        is_long = len(fields) > _BRIEF_ROWS
        fields.sort(key=lambda row: -row.size * is_long)
        print_table("largest " * is_long + "fields", list(map(_field_row, fields)), _BRIEF_ROWS)
    elif len(files) > 1 and not is_record_set and not has_tables:
        print_table("files", [_file_row(*item) for item in files], _BRIEF_ROWS)


def _size(rows: Sequence[Extent]) -> int:
    return max(row.offset + row.size for row in rows)


def _field_row(extent: Extent) -> dict[str, Any]:
    return {
        "field": extent.field,
        "offset": extent.offset,
        "size": extent.size,
        "type": extent.dtype,
        "shape": extent.shape,
        "held as": "view" if extent.view else "copy",
    }


def _file_row(file: str, rows: Sequence[Extent]) -> dict[str, Any]:
    viewed = sum(row.size for row in rows if row.view) / max(_size(rows), 1)
    return {
        "file": os.path.basename(file),
        "size": size_text(_size(rows)),
        "views": f"{viewed:.0%}",
    }


def _module_rows(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """Group by as long a start of the names as fits; numbered layers count as one module."""
    names = [
        re.split(r"(?<=[./:])", re.sub(r"(?<![^./:_-])\d+(?=[./:]|$)", "*", e.name))
        for e in entries
    ]
    modules = [entry.name for entry in entries]
    for depth in range(min(max(map(len, names)), 8), 0, -1):
        if len(set(modules)) > _BRIEF_ROWS:
            modules = ["".join(parts[:depth]).rstrip("./:") for parts in names]
    groups: dict[str, list[Entry]] = {}
    for module, entry in zip(modules, entries, strict=True):
        groups.setdefault(module, []).append(entry)
    rows = [_module_row(module, own) for module, own in groups.items()]
    return rows if len(rows) <= _BRIEF_ROWS else sorted(rows, key=lambda row: -row["elements"])


def _module_row(module: str, entries: Sequence[Entry]) -> dict[str, Any]:
    copies = sum(not entry.is_view for entry in entries)
    unaligned = sum(entry.is_view and entry.offset % entry.dtype.alignment > 0 for entry in entries)
    notes = {"copied": copies, "unaligned": unaligned}
    types = [code for code, _ in Counter(entry.code for entry in entries).most_common(3)]
    return {
        "module": module,
        "arrays": len(entries),
        "elements": sum(math.prod(entry.shape) for entry in entries),
        "types": " ".join(types),
        "note": ", ".join(f"{count:,} {what}" for what, count in notes.items() if count),
    }
