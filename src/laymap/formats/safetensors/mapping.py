"""What `open` returns: one mapping over a file, or over all shards of a model."""

import functools
import math
import os
import types
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from laymap.errors import FormatError, refuse_placeholder
from laymap.formats.safetensors.header import Entry
from laymap.formats.safetensors.shards import is_index, main_file, open_shards
from laymap.formats.safetensors.stored import SafetensorsFile, Tensors
from laymap.formats.safetensors.writing import save
from laymap.layout import Opened, resolve
from laymap.storage import Source, StrPath


class Safetensors(Opened, Mapping[str, NDArray[Any]]):
    """A read-only mapping of name to view, in the order of the file or of the index."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(
        self,
        reopen: functools.partial[Any],
        files: Mapping[str, SafetensorsFile],
        homes: dict[str, Tensors],
        index: Sequence[Source] = (),
    ) -> None:
        super().__init__(reopen, [*index, *files.values()])
        self._files = {path: file.tensors for path, file in files.items()}
        self._homes = homes

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._homes[name][name]

    def __contains__(self, name: object) -> bool:
        return name in self._homes

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)

    @functools.cached_property
    def metadata(self) -> Mapping[str, str]:
        """The header's strings; of shards, all of theirs, an earlier shard's winning."""
        files = reversed(self._files.values())
        return types.MappingProxyType({k: v for file in files for k, v in file.metadata.items()})

    @functools.cached_property
    def entries(self) -> Mapping[str, Entry]:
        """Each tensor's stored type and shape."""
        entries = {name: home.entries[name] for name, home in self._homes.items()}
        return types.MappingProxyType(entries)

    def convert(self, target: StrPath, *, to: str | None = None) -> None:
        """Write all tensors as one aligned file."""
        if to not in (None, "safetensors"):
            raise ValueError(f"safetensors can be written only as safetensors, not as {to!r}")
        save(target, self, self.metadata)

    def summary(self) -> dict[str, Any]:
        entries = self.entries.values()
        return {
            "files": len(self._files),
            "tensors": len(self),
            "elements": sum(math.prod(entry.shape) for entry in entries),
            "types": dict(Counter(entry.code for entry in entries)),
            "metadata": dict(self.metadata),
        }

    def problems(self) -> Iterator[FormatError]:
        for path, tensors in self._files.items():
            for name in tensors:
                if self._homes.get(name) is not tensors:
                    yield FormatError(f"the index does not place {name!r} here", path=path)

    def __repr__(self) -> str:
        return f"<Safetensors of {len(self):,} tensors from {self._reopen.args[0]!r}>"


def _read(source: Source) -> SafetensorsFile:
    refuse_placeholder(source.path, source.read(0, 64))
    return resolve(SafetensorsFile, source)


def open(path: StrPath, *, mmap: bool = True, writable: bool = False) -> Safetensors:
    """Open a .safetensors file, the JSON index of its shards, or the folder of either."""
    if os.path.isdir(path):
        path = main_file(os.path.realpath(path))
    source = Source.open(path, mmap=mmap, writable=writable)
    if not is_index(source):
        file = _read(source)
        reopen = functools.partial(open, source.path, mmap=mmap, writable=writable)
        return Safetensors(reopen, {source.path: file}, dict.fromkeys(file.tensors, file.tensors))
    folder, name = os.path.split(path)
    path = os.path.join(os.path.realpath(folder), name)
    index, weight_map, sources = open_shards(path, source, mmap=mmap, writable=writable)
    shards = {shard: _read(source) for shard, source in sources.items()}
    homes = {name: shards[shard].tensors for name, shard in weight_map.items()}
    for name, home in homes.items():
        if name not in home.entries:
            raise FormatError(
                f"{weight_map[name]} lacks the tensor {name!r}",
                path=path,
                hint="are the index and the shards of one version?",
            )
    files = {sources[shard].path: file for shard, file in shards.items()}
    reopen = functools.partial(open, path, mmap=mmap, writable=writable)
    return Safetensors(reopen, files, homes, [index])
