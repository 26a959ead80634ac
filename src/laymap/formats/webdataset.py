"""WebDataset: tar files whose adjacent members with one key form a sample. See docs/archives.md."""

import collections
import operator
import re
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.archives import tar
from laymap.archives.names import link_problems
from laymap.errors import FormatError
from laymap.records import Container, Entries, Fields, Paths, RecordSet, Shard, open_set
from laymap.storage import Bytes
from laymap.storage.cache import CacheOption

__all__ = ["Sample", "open"]

Sample: TypeAlias = dict[str, Bytes]

_NAME = re.compile(r"(?!__[^/\0]*__[/\0])((?:[^/\0]*+/)*+[^./\0]++)\.([^\0]*+)\0|[^\0]*+\0")
"""A key, up to the first dot of the file's own name, and a field; or a name that is passed over."""
_LISTED_FIELDS = 20


def _samples(members: tar.Members) -> Entries:
    pairs = _NAME.findall("\0".join([*members.names, ""]))
    keys = np.fromiter(map(operator.itemgetter(0), pairs), object, len(pairs))
    rows = np.flatnonzero(keys)
    if members.are_symbolic.any():
        # Symbolic links alone are another name for something, and no sample; nor are they upstream.
        samples = _are_firsts(keys[rows]).cumsum()
        rows = rows[np.isin(samples, samples[~members.are_symbolic[rows]])]
    if len(rows) < len(pairs):
        keys, pairs = keys[rows], [pairs[row] for row in rows.tolist()]
    fields = list(map(str.lower, map(operator.itemgetter(1), pairs)))
    are_firsts = _are_firsts(keys)
    firsts = np.flatnonzero(are_firsts)
    counts = np.diff(firsts, append=len(rows))
    if (place := _repeated_field(fields, are_firsts.cumsum())) is not None:
        raise FormatError(
            f"it has the field {fields[place]!r} twice",
            field=f"sample {keys[place]!r}",
            offset=int(members.extents[rows[place], 0]),
            hint="archive.open gives each member as a record",
        )
    starts, stops = members.extents[rows[firsts], 0], members.extents[rows[firsts + counts - 1], 1]
    parts = Fields(counts, fields, members.offsets[rows], members.sizes[rows])
    return Entries(starts, stops - starts, keys[firsts].tolist(), fields=parts)


def _are_firsts(keys: NDArray[np.object_]) -> NDArray[np.bool_]:
    """Whether each member starts a sample."""
    are_firsts = np.ones(len(keys), bool)
    are_firsts[1:] = keys[1:] != keys[:-1]
    return are_firsts


def _repeated_field(fields: list[str], samples: NDArray[np.intp]) -> int | None:
    """The place of a field that its sample has already."""
    number_of = {name: number for number, name in enumerate(set(fields))}
    codes = samples * len(number_of) + np.fromiter(map(number_of.get, fields), np.int64)
    order = codes.argsort(kind="stable")
    repeats = order[1:][np.diff(codes[order]) == 0]
    return int(repeats.min()) if len(repeats) else None


class Samples(Container[Sample]):
    """Tar files, grouped as the webdataset package groups them."""

    name = "webdataset"
    suffixes = (".tar",)
    sidecar_suffixes = (".idx", ".index", ".json", ".parquet")
    ragged = True

    def entries(self, shard: Shard) -> Iterator[Entries]:
        yield _samples(tar.members(shard.file))

    def problems(self, records: RecordSet[Sample]) -> Iterator[FormatError]:
        count = 0
        having: collections.Counter[str] = collections.Counter()
        examples: dict[frozenset[str], tuple[str, str]] = {}
        for file in records._store.files:
            members = tar.members(file)
            yield from link_problems(file.path, members.broken_links)
            samples = list(_fields_by_key(_samples(members)))
            yield from _split_samples(file.path, [key for key, _ in samples])
            count += len(samples)
            for key, fields in samples:
                having.update(fields)
                examples.setdefault(fields, (file.path, key))
        yield from _uneven_fields(count, having, examples)


def _fields_by_key(samples: Entries) -> Iterator[tuple[str, frozenset[str]]]:
    assert samples.fields is not None and samples.keys is not None
    names, start = samples.fields.names, 0
    for key, stop in zip(samples.keys, np.cumsum(samples.fields.counts).tolist(), strict=True):
        yield str(key), frozenset(names[start:stop])
        start = stop


def _split_samples(path: str, keys: list[str]) -> Iterator[FormatError]:
    """Within one shard only, since many sets number each shard's samples from zero."""
    if split := [key for key, count in collections.Counter(keys).items() if count > 1]:
        yield FormatError(
            f"the files of {len(split):,} keys, such as {split[0]!r}, do not lie together, "
            "so each gives several partial samples",
            path=path,
            hint="pack it again with `tar --sort=name`",
        )


def _uneven_fields(
    count: int, having: collections.Counter[str], examples: dict[frozenset[str], tuple[str, str]]
) -> Iterator[FormatError]:
    uneven = [(field, own) for field, own in having.most_common() if own < count]
    for field, own in uneven[:_LISTED_FIELDS]:
        path, key = next(place for fields, place in examples.items() if field not in fields)
        yield FormatError(
            f"{count - own:,} of {count:,} samples lack the field {field!r}, such as {key!r}",
            path=path,
            hint="a key ends at the first dot of a file's name" if "." in field else None,
        )
    if len(uneven) > _LISTED_FIELDS:
        yield FormatError(f"{len(uneven) - _LISTED_FIELDS:,} more fields are in only some samples")


def open(
    paths: Paths, *, mmap: bool = True, writable: bool = False, cache: CacheOption = None
) -> RecordSet[Sample]:
    """Open WebDataset shards for random access, with no converted copy.

    Args:
        paths: A tar file, a list, a folder, a glob, or a range such as `train-{000..099}.tar`.
        mmap: False reads each sample instead of mapping the files.
        writable: True gives private copy-on-write pages; the files never change.
        cache: A folder for the index, or False to keep none.

    Returns:
        A record set whose items are dicts of field, such as "jpg", to a uint8 view. Its keys are
        the samples' keys.

    Raises:
        FormatError: A shard is damaged, cut short or compressed, or a sample has a field twice.

    Example:
        >>> import io, tarfile
        >>> from laymap.formats import webdataset
        >>> with tarfile.open("train-000.tar", "w") as out:
        ...     for name, data in [("a.txt", b"a cat"), ("a.cls", b"3")]:
        ...         member = tarfile.TarInfo(name)
        ...         member.size = len(data)
        ...         out.addfile(member, io.BytesIO(data))
        >>> bytes(webdataset.open("train-000.tar").by_key("a")["txt"])
        b'a cat'
    """
    return open_set(paths, Samples(), mmap=mmap, writable=writable, cache=cache)
