"""Writing the items of a record set to files named after their keys."""

import io
import json
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from laymap.layout import encode
from laymap.records.image_files import image_suffix
from laymap.records.kinds import ByteSet, LabelledSet
from laymap.records.recordset import RecordSet
from laymap.storage import StrPath
from laymap.storage.atomic import write_new

_UNSAFE = re.compile(
    r'[\0-\x1f\x7f-\x9f\udc80-\udcff/\\:*?"<>|%~]|[. ]\Z'
    r"|\A(?=(?i:con|prn|aux|nul|com\d|lpt\d)(\.|\Z))."
)
"""Separators, controls, what Windows refuses, our own two marks, and the end of `..`."""
_MAX_NAME_BYTES, _MAX_SUFFIX_BYTES, _MAX_FOLDERS_BYTES = 230, 80, 700


class Folder:
    """A folder to write files into, under names that come from a file and so cannot be trusted.

    No name leaves the folder, and none replaces another, even where letter case is ignored.

    Args:
        path: It is made if need be.
        unsafe: The characters to write as `%XX`. It must match all that the default does.
    """

    def __init__(self, path: StrPath, unsafe: re.Pattern[str] = _UNSAFE) -> None:
        os.makedirs(path, exist_ok=True)
        self._path, self._unsafe = path, unsafe
        self._taken: set[str] = set()
        self._subfolders: dict[tuple[str, str], str] = {}

    def write(self, parts: Sequence[str], suffix: str, data: bytes | memoryview) -> str:
        """Write a file, whose stem is the last of `parts`, and give its path inside the folder."""
        folder, depth = "", 0
        while depth < len(parts) - 1 and len(encode(folder)) < _MAX_FOLDERS_BYTES:
            folder, depth = self._subfolder(folder, parts[depth]), depth + 1
        ending = _cut(_quoted(suffix, _UNSAFE), _MAX_SUFFIX_BYTES)
        name = self._claim(folder, "/".join(parts[depth:]), ending)
        write_new(os.path.join(self._path, name), data)
        return name

    def _subfolder(self, parent: str, part: str) -> str:
        if (parent, part) not in self._subfolders:
            self._subfolders[parent, part] = name = self._claim(parent, part, "")
            if os.path.islink(path := os.path.join(self._path, name)):
                os.unlink(path)  # Like a link in a file's place, it is replaced, not followed.
            os.makedirs(path, exist_ok=True)
        return self._subfolders[parent, part]

    def _claim(self, folder: str, stem: str, ending: str) -> str:
        stem = _cut(_quoted(stem, self._unsafe), _MAX_NAME_BYTES - len(encode(ending)))
        name = os.path.join(folder, stem + ending)
        if not stem + ending or _folded(name) in self._taken:
            name = os.path.join(folder, f"{stem}~{len(self._taken)}{ending}")
        self._taken.add(_folded(name))
        return name


def _quoted(text: str, unsafe: re.Pattern[str]) -> str:
    return unsafe.sub(lambda found: "%" + encode(found[0]).hex("%").upper(), text)


def _cut(text: str, size: int) -> str:
    return encode(text)[:size].decode(errors="ignore")


def _folded(name: str) -> str:
    """What file systems that ignore case and Unicode forms take a name for."""
    return unicodedata.normalize("NFD", name.casefold())


def extract(
    records: RecordSet[Any],
    folder: StrPath,
    *,
    progress: Callable[[int, int], object] | None = None,
) -> int:
    """Write each record of a set to a file, or to a file for each field, named after its key.

    Bytes are written as they are, arrays as `.npy`, and other values as `.json`. A key's slashes
    make subfolders; a labelled record goes into the subfolder of its class instead.

    Args:
        records: Any record set.
        folder: Where the files go; it is made if need be. No key can lead out of it.
        progress: Called with the records done and the records in all.

    Returns:
        The number of files written.

    Raises:
        FormatError: A record is damaged; those before it have been written.
        TypeError: An item holds something that is no bytes, array or JSON value.
    """
    out, count = Folder(folder), 0
    is_labelled = isinstance(records, LabelledSet)
    classes = records.classes if isinstance(records, LabelledSet) else None
    are_bytes = is_labelled or isinstance(records, ByteSet)
    for done, (key, item) in enumerate(zip(records.keys.tolist(), records, strict=True), 1):
        *folders, stem = [part for part in str(key).split("/") if part not in ("", ".")] or [""]
        if is_labelled:
            item, label = item
            folders = [str(label) if classes is None else classes[label]]
        if not isinstance(item, np.ndarray):
            files = list(_files(item, ""))
        elif not (are_bytes and _is_bytes(item)):
            files = [(".npy", _npy(item))]
        elif isinstance(key, str):  # It is a file's name already.
            stem, suffix = posixpath.splitext(stem)
            files = [(suffix, item.data)]
        else:
            files = list(_files(item, ""))
        for suffix, data in files:
            out.write([*folders, stem], suffix, data)
        count += len(files)
        if progress:
            progress(done, len(records))
    return count


def _files(value: Any, suffix: str) -> Iterator[tuple[str, bytes | memoryview]]:
    """The suffix and the content of each file for a value; `suffix` names its field so far."""
    if isinstance(value, bytes | bytearray | memoryview):
        value = np.frombuffer(value, np.uint8)
    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    if _is_bytes(value):
        yield suffix or image_suffix(value) or ".bin", np.ascontiguousarray(value).data
    elif hasattr(value, "__array__"):
        yield f"{suffix}.npy", _npy(value)
    else:
        try:
            text = json.dumps(value)
        except TypeError:
            if not isinstance(value, Mapping | list | tuple):
                raise
            for name, part in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from _files(part, f"{suffix}.{name}")
        else:
            yield f"{suffix}.json", f"{text}\n".encode()


def _is_bytes(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 1


def _npy(array: Any) -> memoryview:
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return file.getbuffer()
