"""Finding a model's files: in a folder, and through the index of its shards."""

import codecs
import os
import re

from laymap.errors import FormatError, LimitError
from laymap.formats.safetensors.header import MAX_HEADER_BYTES, members, parse_object
from laymap.storage import Source, open_together

_SUFFIX = ".safetensors"
_INDEX = re.compile(r".*\.safetensors\.index(\.\w+)?\.json")
_SHARD = re.compile(r".*-\d+-of-0*(?!0|1\.)\d+\.safetensors")
_USUAL_NAMES = ("model.safetensors", "model.safetensors.index.json")


def main_file(folder: str) -> str:
    """The path that stands for a folder: the usual name, else its one index, else its one file."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    candidates = (
        [name for name in _USUAL_NAMES if name in names][:1]
        or [name for name in names if _INDEX.fullmatch(name)]
        or [name for name in names if name.endswith(_SUFFIX)]
    )
    if any(map(_SHARD.fullmatch, candidates)):
        hint = "fetch the index, or open one shard by its name"
        raise FormatError("the folder holds shards but no index", path=folder, hint=hint)
    if len(candidates) != 1:
        raise FormatError(
            path=folder,
            expected=f"one {_SUFFIX} file or one index",
            found=", ".join(candidates) or "none",
            hint="name the file to open",
        )
    return os.path.join(folder, candidates[0])


def is_index(source: Source) -> bool:
    """Whether this is JSON. A header's size can start with "{" too, but it ends in zeros."""
    head = source.read(0, 256).removeprefix(codecs.BOM_UTF8)
    return head.lstrip().startswith(b"{") and b"\0" not in head


def open_shards(
    path: str, index: Source, *, mmap: bool, writable: bool
) -> tuple[Source, dict[str, str], dict[str, Source]]:
    """Open one version of an index and its shards; also gives each tensor's shard.

    Shards lie beside `path` as it is named, since a hub cache links each file to another folder.
    """
    folder, name = os.path.split(path)
    while True:
        weight_map = _weight_map(index)
        wanted = dict.fromkeys(weight_map.values())
        present = [file for file in (name, *wanted) if os.path.isfile(os.path.join(folder, file))]
        _, found = open_together(folder, present, mmap=mmap, writable=writable)
        if found.get(name, index).stamp == index.stamp:
            break
        index = found[name]
    for shard in wanted:
        if shard not in found:
            hint = "is the download complete?"
            raise FormatError(f"the shard {shard!r} is missing", path=path, hint=hint)
    return index, weight_map, {shard: found[shard] for shard in wanted}


def _weight_map(index: Source) -> dict[str, str]:
    if index.size > MAX_HEADER_BYTES:
        raise LimitError(f"{index.path}: an index may have at most {MAX_HEADER_BYTES:,} bytes")
    try:
        content = parse_object(index.read(0, index.size).removeprefix(codecs.BOM_UTF8), "the index")
        weight_map = members(content.get("weight_map"), "weight_map")
    except FormatError as error:
        error.path = index.path
        raise
    for name, shard in weight_map.items():
        if not _stays_inside(shard):
            raise FormatError(
                path=index.path,
                field=f"weight_map[{name}]",
                expected="the name of a file inside the index's folder",
                found=repr(shard),
            )
    return weight_map


def _stays_inside(shard: object) -> bool:
    return (
        isinstance(shard, str)
        and shard.isprintable()
        and ":" not in shard
        and not {"", ".."} & set(re.split(r"[/\\]", shard))
    )
