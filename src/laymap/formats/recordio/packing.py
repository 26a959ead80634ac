"""Image files into a record set and back, with their bytes unchanged."""

import os
import random
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from laymap.errors import FormatError
from laymap.formats.recordio.header import Label, pack_image, unpack_image
from laymap.formats.recordio.idx import checked_key
from laymap.formats.recordio.paths import refuse_same
from laymap.formats.recordio.records import Records
from laymap.formats.recordio.reindex import Progress
from laymap.formats.recordio.writer import Writer
from laymap.layout import decode, encode, line_number, text_lines
from laymap.records.extraction import Folder
from laymap.records.image_files import IMAGE_SUFFIXES, image_suffix
from laymap.storage import Source, StrPath
from laymap.storage.atomic import write_new

LIST_NAME = "labels.lst"

_UNPLAIN = re.compile(r"[^A-Za-z0-9_-]")


class Listed(NamedTuple):
    """One image to pack."""

    id: int
    label: float | list[float]
    path: str
    key: int | str


class Packed(NamedTuple):
    """What `pack` did."""

    records: int
    classes: list[str]
    """A folder's subfolders that hold images, in the order of their labels."""
    skipped: list[str]
    """A folder's files that are no images."""


def pack(
    source: StrPath,
    target: StrPath,
    *,
    root: StrPath | None = None,
    shuffle: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> Packed:
    """Pack a folder with a subfolder for each class, or the files that a `.lst` names.

    Args:
        source: The folder or the list.
        target: The `.rec` file; its index goes beside it.
        root: Where a list's paths start, by default the list's own folder.
        shuffle: Store the images in random order. Each keeps its key and its label.
        seed: Decides that order.
        progress: Called with the images done and the images in all.

    Returns:
        The number of records, and a folder's classes and skipped files.

    Raises:
        FormatError: There is no image, a list's line is faulty, or a folder's classes are unclear.
    """
    refuse_same(source, target)
    name = os.fspath(source)
    classes: list[str] = []
    skipped: list[str] = []
    if os.path.isdir(name):
        images = list(_in_folder(name, classes, skipped))
    else:
        images = list(_in_list(Source.open(name), os.path.dirname(name) if root is None else root))
    if not images:
        raise FormatError("it holds no images", path=name)
    if shuffle:
        random.Random(seed).shuffle(images)
    with Writer(target) as out:
        for image in images:
            file = Source.positioned(image.path, resolved=True)
            try:
                out.write(pack_image(file.read(0, file.size), image.label, image.id), image.key)
            except FormatError as error:
                error.path = error.path or image.path
                raise
            if progress:
                progress(len(out), len(images))
    return Packed(len(images), classes, skipped)


def _in_folder(folder: str, classes: list[str], skipped: list[str]) -> Iterator[Listed]:
    """Walk in sorted order, adding to `classes` and `skipped` on the way."""

    def fail(error: OSError) -> None:
        raise error

    count = 0
    for place, subfolders, names in os.walk(folder, onerror=fail, followlinks=True):
        here = os.path.realpath(place) + os.sep
        subfolders[:] = sorted(
            name
            for name in subfolders
            if name[0] != "."
            and not here.startswith(os.path.realpath(os.path.join(place, name)) + os.sep)
        )
        kind = os.path.relpath(place, folder).split(os.sep)[0]
        for name in sorted(names):
            path = os.path.join(place, name)
            if name[0] == "." or not name.lower().endswith(IMAGE_SUFFIXES):
                skipped.append(path)
                continue
            if kind not in classes[-1:]:
                classes.append(kind)
            if len(classes) > 1 and classes[0] == os.curdir:
                raise FormatError(
                    "images lie both in it and in its subfolders, so their classes are unclear",
                    path=folder,
                    hint="move each image into its class's subfolder, or pack a .lst",
                )
            yield Listed(count, len(classes) - 1, path, count)
            count += 1


def _in_list(source: Source, root: StrPath) -> Iterator[Listed]:
    from urllib.parse import unquote_to_bytes

    for offset, line in text_lines(source):
        fields = [field.strip() for field in os.fsdecode(line.strip()).split("\t")]
        try:
            first, *labels, name = fields
            id, has_key, quoted = first.partition(":")
            key = checked_key(decode(unquote_to_bytes(quoted))) if has_key else int(id)
            numbers = [float(label) for label in labels]
            path = os.path.join(root, name)
            image = Listed(int(id), numbers if len(numbers) > 1 else numbers[0], path, key)
            problem = None if os.path.isfile(path) else f"no such file: {path}"
        except (ValueError, IndexError):
            problem = f"expected an id, labels and a path with tabs between, found {fields[:5]}"
        if problem:
            raise FormatError(problem, path=source.path, line=line_number(source, offset))
        yield image


def extract(records: Records, folder: StrPath, *, progress: Progress | None = None) -> int:
    """Write each record to a file named after its key.

    A known kind of image behind an image header is written alone, and its key and labels go into
    `LIST_NAME`, which `pack` reads. Any other payload is written whole, as `.bin`.

    Args:
        records: What `recordio.open` returns.
        folder: Where the files go; it is made if need be.
        progress: Called with the records done and the records in all.

    Returns:
        The number of images.
    """
    if not isinstance(records, Records):
        raise TypeError("extract takes what recordio.open returns")
    from urllib.parse import quote

    out, lines = Folder(folder, _UNPLAIN), []
    for position, (key, payload) in enumerate(zip(records.keys.tolist(), records, strict=True)):
        try:
            body, label, id, _ = unpack_image(payload)
            suffix = image_suffix(body)
        except FormatError:
            suffix = None
        name = out.write([str(key)], suffix or ".bin", (body if suffix else payload).data)
        if suffix:
            is_id = isinstance(key, int) and 0 <= key < 1 << 64
            first = key if is_id else f"{id}:{quote(encode(str(key)), safe='')}"
            lines.append(f"{first}\t{_label_text(label)}\t{name}\n")
        if progress:
            progress(position + 1, len(records))
    if lines:
        write_new(os.path.join(folder, LIST_NAME), "".join(lines).encode())
    return len(lines)


def _label_text(label: Label) -> str:
    return "\t".join(map(repr, np.atleast_1d(label).tolist()))
