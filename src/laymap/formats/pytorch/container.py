"""The two forms that `torch.save` writes, for the array engine."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from laymap.arrays import (
    ArrayContainer,
    ArrayMap,
    Companions,
    Contents,
    Entry,
    Region,
    dtype_named,
    open_arrays,
)
from laymap.arrays.entries import label
from laymap.arrays.zipped import Zipped
from laymap.errors import FormatError, LimitError, TruncatedError, error_context
from laymap.formats.pytorch.entries import Place, entry_of
from laymap.formats.pytorch.naming import split
from laymap.formats.pytorch.pickles import parse
from laymap.formats.pytorch.tensors import Storage, Tensor, persistent
from laymap.storage import Source, StrPath

_LEGACY_MAGIC, _LEGACY_VERSION = 0x1950A86A20F9469CFC6C, 1001
_MAGIC_PICKLE_BYTES = 32
_COUNT_BYTES = 8
_BYTE_ORDERS = {b"little": "<", b"big": ">"}
_MAX_PICKLE_EXPANSION, _FREE_PICKLE_BYTES = 50, 1 << 20


class CheckpointContainer(ArrayContainer):
    suffixes = (".pt", ".pth", ".ckpt", ".bin")
    usual_name = "pytorch_model.bin"

    def describe(self, file: Source, companions: Companions) -> Contents:
        try:
            return _describe_zip(file) if file.read(0, 2) == b"PK" else _describe_legacy(file)
        except LimitError as error:
            raise LimitError(f"{file.path}: {error}") from None


def _describe_zip(file: Source) -> Contents:
    zipped = Zipped(file)
    members = zipped.members
    pickles = [name for name in members if name.partition("/")[2] == "data.pkl"]
    if len(pickles) != 1:
        hint = "this zip file is not what torch.save or torch.jit.save writes"
        raise FormatError(expected="one member NAME/data.pkl", found=len(pickles), hint=hint)
    root = pickles[0].removesuffix("data.pkl")
    stated = zipped.head(members[name], 16) if (name := f"{root}byteorder") in members else None
    if (order := _BYTE_ORDERS.get(b"little" if stated is None else stated)) is None:
        raise FormatError(field="byteorder", expected="little or big", found=stated)
    used = set()

    def find(folder: str, key: str) -> Place:
        if (member := members.get(f"{root}{folder}/{key}")) is None:
            raise FormatError(f"its storage {folder}/{key} is missing")
        used.add(member.name)
        decode = None if member.is_stored else functools.partial(zipped.content, member)
        return Place(file, member.start, member.size, order, decode, member.stored_size)

    entries: list[Entry] = []
    metadata: dict[str, Any] = {}
    # TorchScript has a second pickle, whose storages have keys of their own.
    for folder, prefix in (("data", ()), ("constants", ("constants",))):
        if member := members.get(f"{root}{folder}.pkl"):
            if member.size > _FREE_PICKLE_BYTES + _MAX_PICKLE_EXPANSION * member.stored_size:
                raise LimitError(f"{member.label} expands too far; repack it without compression")
            with error_context(field=member.label):
                saved = parse(zipped.content(member).tobytes(), 0, persistent).root
            tensors, values = split(saved, member.size, prefix)
            entries += _entries(tensors, functools.partial(find, folder))
            metadata |= {folder: values} if prefix and values else values
    return Contents(entries, metadata, zipped.regions(used), zipped.problems)


def _describe_legacy(file: Source) -> Contents:
    """Five pickles, then each storage as its count and its elements."""
    storages: dict[str, Storage] = {}

    def noted(identifier: Any) -> Any:
        if isinstance(value := persistent(identifier), Storage):
            storages.setdefault(value.key, value)
        return value

    version, end = parse(file.buffer, _after_magic(file), persistent)
    if version != _LEGACY_VERSION:
        raise FormatError(f"it is not of version {_LEGACY_VERSION} of the legacy form")
    start = parse(file.buffer, end, persistent).end  # It describes the host, to no effect.
    saved, end = parse(file.buffer, start, noted)
    tensors, metadata = split(saved, end - start)
    keys, at = parse(file.buffer, end, persistent)
    if type(keys) is not list or not all(type(key) is str and key in storages for key in keys):
        raise FormatError("the list of storages does not match the tensors", offset=end)
    regions, places = [Region("pickles", file, 0, at)], {}
    counts = file.unmapped() if file.mapped else file
    for key in keys:
        storage = storages[key]
        size = storage.length * dtype_named(storage.dtype).itemsize
        with error_context(field=f"storage {key!r}", offset=at):
            if at + _COUNT_BYTES + size > file.size:
                expected, found = f"{_COUNT_BYTES + size:,} bytes", f"{file.size - at:,}"
                raise TruncatedError(expected=expected, found=found, hint="is the file cut short?")
            if (count := int.from_bytes(counts.read(at, _COUNT_BYTES), "little")) != storage.length:
                raise FormatError(expected=f"{storage.length:,} elements", found=f"{count:,}")
        regions.append(Region("count", file, at, _COUNT_BYTES))
        places[key] = Place(file, at + _COUNT_BYTES, size)
        at += _COUNT_BYTES + size
    for key in storages.keys() - places.keys():
        raise FormatError(f"the storage {key!r} is missing", offset=end)
    return Contents(_entries(tensors, places.__getitem__), metadata, regions)


def _after_magic(file: Source) -> int:
    head = file.read(0, _MAGIC_PICKLE_BYTES)
    if file.read(257, 5) == b"ustar":
        hint = "if it is a checkpoint of torch's earliest form, load and save it with torch"
        raise FormatError("it is a tar archive", hint=hint)
    try:
        magic, end = parse(head, 0, persistent)
        if magic == _LEGACY_MAGIC:
            return end
    except FormatError as error:
        if isinstance(error, TruncatedError) and len(head) < _MAGIC_PICKLE_BYTES:
            raise
    kind = "a plain Python pickle, which" if head.startswith(b"\x80") else "a file that"
    raise FormatError(f"it is {kind} torch.save did not write", found=head[:8])


def _entries(tensors: Iterable[tuple[str, Tensor]], find: Callable[[str], Place]) -> list[Entry]:
    entries = []
    try:
        for name, tensor in tensors:
            entries.append(entry_of(name, tensor, find))
    except FormatError as error:
        error.field = label(name)
        raise
    return entries


def open(path: StrPath, *, mmap: bool = True, writable: bool = False) -> ArrayMap:
    """Open a PyTorch checkpoint as a read-only mapping of name to view, touching no tensor.

    Torch is not needed, and nothing that the file names is imported or called.

    Args:
        path: What `torch.save` or `torch.jit.save` wrote, the JSON index of its shards, or the
            folder of either.
        mmap: False reads the files into memory instead of mapping them.
        writable: True gives private copy-on-write pages; the files never change.

    Returns:
        The tensors by dotted name, such as "state_dict.encoder.0.weight". All other values are in
        `metadata`, nested as they were saved.

    Raises:
        FormatError: A file is damaged or missing, or a tensor is of a kind that laymap cannot read.
        LimitError: The pickle is nested too deeply, or repeats its objects too often.
    """
    return open_arrays(path, CheckpointContainer(), mmap=mmap, writable=writable)
