"""Files derived from large sources: built once, kept in the user's cache folder, then mapped."""

import contextlib
import contextvars
import hashlib
import io
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NamedTuple, TypeAlias

from laymap.storage.atomic import atomic_write
from laymap.storage.file import Stamp, StrPath
from laymap.storage.locks import locked
from laymap.storage.source import Source
from laymap.storage.threads import map_overlapped

CacheOption: TypeAlias = StrPath | bool | None
"""A folder; False for no cache; None or True for `LAYMAP_CACHE` or else the user's cache folder."""

MAX_BYTES = 32 << 30
"""The least recently used entries go when the folder holds more."""
MIN_WORK_BYTES = 1 << 20
"""What is derived from fewer bytes is quick to build, and stays in memory."""

_SUFFIX = ".laymap"
_OFF = ("0", "off", "false", "no", "none")
_SECOND_NS = 10**9
_SAMPLED_SOURCES = 4
_BYTES_PER_TRIM = 1 << 20

_distrusted: contextvars.ContextVar[set[str] | None] = contextvars.ContextVar("seen", default=None)
"""While `rebuilding`, the keys of the sources whose old entries are gone."""


class Entry(NamedTuple):
    """One file in the cache."""

    path: str
    size: int
    last_used: float

    @property
    def kind(self) -> str:
        """What was derived, such as "recordio-index"."""
        return re.split(r"-\d|-[\da-f]{24}", os.path.basename(self.path))[0]


def folder(option: CacheOption = None) -> str | None:
    """The cache folder in force, or None if the cache is off."""
    if option is False:
        return None
    if option is not None and option is not True:
        return os.path.abspath(os.path.expanduser(option))
    if chosen := os.environ.get("LAYMAP_CACHE", "").strip():
        return None if chosen.lower() in _OFF else os.path.abspath(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_dir("laymap")


def absolute_option(option: CacheOption) -> CacheOption:
    """The option in a form that means the same from any working folder, for a pickle."""
    return option if option is None or isinstance(option, bool) else folder(option)


def derive(
    kind: str,
    sources: Sequence[Source],
    build: Callable[[BinaryIO], object],
    *,
    options: object = None,
    work: int | None = None,
    cache: CacheOption = None,
    mmap: bool = True,
    writable: bool = False,
) -> Source:
    """Open what `build` writes from `sources`, running it only if no kept copy is current.

    `kind` names the derivation and its version, and the `repr` of `options` whatever else shapes
    the result. `work` is the number of bytes that `build` goes through, by default all of the
    sources. `build` gets a seekable file, and runs again if the cache cannot take its result.
    """
    name = sources[0].path
    if (sum(source.stamp.size for source in sources) if work is None else work) < MIN_WORK_BYTES:
        memory = io.BytesIO()
        build(memory)
        return Source.from_bytes(memory.getvalue(), name, writable=writable)
    root = folder(cache)
    if root is not None and _has_stable_times(sources):
        key = _key_of(sources)
        path = os.path.join(root, f"{kind}-{key}-{_digest(options)}{_SUFFIX}")
        with contextlib.suppress(OSError):
            _drop_distrusted(root, key)
            entry = _open_entry(path) or _build_entry(path, build)
            return entry.whole(mmap=mmap, writable=writable)
    from laymap.storage.scratch import spool

    return spool(name, build, mmap=mmap, writable=writable)


@contextlib.contextmanager
def rebuilding() -> Iterator[None]:
    """Within the block, derive from the sources again, and drop all that was kept of them."""
    token = _distrusted.set(set())
    try:
        yield
    finally:
        _distrusted.reset(token)


def _drop_distrusted(root: str, key: str) -> None:
    dropped = _distrusted.get()
    if dropped is not None and key not in dropped:
        for name in os.listdir(root) if os.path.isdir(root) else ():
            if f"-{key}-" in name and name.endswith(_SUFFIX):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(os.path.join(root, name))
        dropped.add(key)


def _key_of(sources: Sequence[Source]) -> str:
    """Inode numbers are left out, as some mounts do not keep them."""
    sampled = sources[:: -(-len(sources) // _SAMPLED_SOURCES)]
    checksums = map_overlapped(lambda source: source.checksum, sampled)
    return _digest(([(source.path, *source.stamp[:3]) for source in sources], checksums))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]


def entries(cache: CacheOption = None) -> list[Entry]:
    """List the cache, most recently used first."""
    root = folder(cache)
    found = []
    if root is not None and os.path.isdir(root):
        for item in os.scandir(root):
            if item.name.endswith(_SUFFIX):
                with contextlib.suppress(FileNotFoundError):
                    found.append(Entry(item.path, item.stat().st_size, item.stat().st_atime))
    return sorted(found, key=lambda entry: -entry.last_used)


def trim(cache: CacheOption = None, *, keep_bytes: int = 0) -> list[Entry]:
    """Remove and return the least recently used entries beyond `keep_bytes`; views stay valid."""
    removed = []
    for entry in entries(cache):
        keep_bytes -= entry.size or 1
        if keep_bytes < 0:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(entry.path)
                removed.append(entry)
    return removed


def _has_stable_times(sources: Sequence[Source]) -> bool:
    """Whether another write would show in every stamp: file clocks tick coarsely."""
    now = time.time_ns()

    def is_stable(stamp: Stamp) -> bool:
        tick = 2 * _SECOND_NS if stamp.changed_ns % _SECOND_NS == 0 else _SECOND_NS // 20
        return stamp.regular and now - stamp.changed_ns > tick

    return all(is_stable(source.stamp) for source in sources)


def _checksum_time(entry: Source) -> int:
    """The modification time that marks an entry as valid.

    It is a checksum of size and sampled content, so any later write or cut breaks it, and finding
    that out takes no pass over the entry.
    """
    return (entry.checksum ^ entry.size) % (1 << 28) * 2 * _SECOND_NS + 10**18


def _open_entry(path: str) -> Source | None:
    try:
        entry = Source.positioned(path)
    except FileNotFoundError:
        return None
    if entry.stamp.modified_ns != _checksum_time(entry):
        return None
    with contextlib.suppress(OSError):  # A read-only cache still serves.
        os.utime(path, ns=(time.time_ns(), entry.stamp.modified_ns))
    return entry


def _build_entry(path: str, build: Callable[[BinaryIO], object]) -> Source:
    root = os.path.dirname(path)
    os.makedirs(root, mode=0o700, exist_ok=True)
    with locked(path):
        if entry := _open_entry(path):
            return entry
        with atomic_write(path) as out:
            build(out)
        entry = Source.positioned(path)
        os.utime(path, ns=(time.time_ns(), _checksum_time(entry)))
    # Listing the folder for each of a thousand small entries would take longer than building them.
    if int.from_bytes(os.urandom(4)) % _BYTES_PER_TRIM < entry.size:
        trim(root, keep_bytes=max(MAX_BYTES, entry.size))
    return entry
