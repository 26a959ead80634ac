"""Finding a model's files: in a folder, and through the JSON index of its shards."""

import codecs
import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from laymap.arrays.container import ArrayContainer, Companions, Contents, Region
from laymap.arrays.json_objects import MAX_JSON_BYTES, members, parse_object
from laymap.errors import FormatError, LimitError, error_context
from laymap.storage import Source
from laymap.storage.threads import map_overlapped

_INDEX = re.compile(r"(.*)\.index(\.\w+)?\.json")
_SHARD = re.compile(r".*-\d+-of-0*(?!0|1\.)\d+\.\w+")


def main_file(folder: str, container: ArrayContainer) -> str:
    """The path that stands for a folder: the usual name, else its one index, else its one file."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    usual, suffixes = container.usual_name, container.suffixes
    indexes = filter(None, map(_INDEX.fullmatch, names))
    candidates = (
        [name for name in (usual, f"{usual}.index.json") if name in names][:1]
        or [index[0] for index in indexes if index[1].lower().endswith(suffixes)]
        or [name for name in names if name.lower().endswith(suffixes)]
    )
    if any(map(_SHARD.fullmatch, filter(None, candidates))):
        if usual is not None:
            hint = "fetch the index, or open one shard by its name"
            raise FormatError("the folder holds shards but no index", path=folder, hint=hint)
        # With no index, a model's first shard names the others.
        candidates = [n for n in candidates if n and not re.search(r"-(?!0*1-)\d+-of-\d+\.\w+$", n)]
    if len(candidates) != 1:
        raise FormatError(
            path=folder,
            expected=f"one {' or '.join(suffixes)} file or one index",
            found=", ".join(filter(None, candidates)) or "none",
            hint="name the file to open",
        )
    return os.path.join(folder, candidates[0] or "")


def is_index(source: Source) -> bool:
    """Whether this is JSON. A binary file can start with "{" too, but zeros soon follow."""
    head = source.read(0, 256).removeprefix(codecs.BOM_UTF8)
    return head.lstrip().startswith(b"{") and b"\0" not in head


def describe_shards(
    index: Source,
    companions: Companions,
    describe: Callable[[Source], Contents],
    keeps_metadata: bool,
) -> Contents:
    """The arrays that an index places in its shards, in its order."""
    weight_map, stated = _parse_index(index)
    for name, shard in weight_map.items():
        if not isinstance(shard, str):
            with error_context(field=f"weight_map[{name}]"):
                companions.open(shard)
    names = list(dict.fromkeys(weight_map.values()))
    with error_context(field="weight_map"):
        files = companions.open_all(names)
    shards = dict(zip(names, map_overlapped(describe, files), strict=True))
    held = {shard: {entry.name: entry for entry in own.entries} for shard, own in shards.items()}
    for name, shard in weight_map.items():
        if name not in held[shard]:
            hint = "are the index and the shards of one version?"
            raise FormatError(f"{shard} lacks the tensor {name!r}", path=index.path, hint=hint)
    left_out = [
        entry
        for shard, own in held.items()
        for name, entry in own.items()
        if weight_map.get(name) != shard
    ]

    def problems() -> Iterator[FormatError]:
        for entry in left_out:
            yield FormatError(f"the index does not place {entry.name!r} here", path=entry.file.path)
        for contents in shards.values():
            yield from contents.problems()

    regions = [
        Region("index", index, 0, index.size),
        *(Region(entry.name, entry.file, entry.offset, entry.size) for entry in left_out),
        *itertools.chain.from_iterable(contents.regions for contents in shards.values()),
    ]
    metadata = {k: v for own in reversed(shards.values()) for k, v in own.metadata.items()}
    metadata = stated | metadata if keeps_metadata else metadata
    entries = [held[shard][name] for name, shard in weight_map.items()]
    return Contents(entries, metadata, regions, problems)


def _parse_index(index: Source) -> tuple[dict[str, str], dict[str, Any]]:
    """Each array's shard, and the plain values of the index's own metadata."""
    if index.size > MAX_JSON_BYTES:
        raise LimitError(f"{index.path}: an index may have at most {MAX_JSON_BYTES:,} bytes")
    with error_context(path=index.path):
        content = parse_object(index.read(0, index.size).removeprefix(codecs.BOM_UTF8), "the index")
        stated = dict(own) if type(own := content.get("metadata")) is tuple else {}
        plain = {key: value for key, value in stated.items() if not isinstance(value, tuple | list)}
        return members(content.get("weight_map"), "weight_map"), plain
