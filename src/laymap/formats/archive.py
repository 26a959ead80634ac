"""Plain tar and zip files, with a record for each member. See docs/archives.md."""

import codecs
import os
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from laymap.archives import listing, tar
from laymap.archives.listing import IN_TAR, Listing
from laymap.archives.names import link_problems
from laymap.archives.zip import content
from laymap.errors import FormatError
from laymap.records import (
    ByteSet,
    Container,
    Entries,
    LabelledSet,
    Paths,
    RecordSet,
    Shard,
    open_set,
)
from laymap.records.image_files import classes_of, images_by_class
from laymap.records.paths import expand
from laymap.storage import Bytes, Source
from laymap.storage.cache import CacheOption
from laymap.storage.source import describe

__all__ = ["open", "open_images"]

Kind = TypeVar("Kind", bound=RecordSet[Any])


class Tars(Container[Bytes]):
    """Tar files alone. Their records are their members' content, so nothing is decoded."""

    name = "tar"
    suffixes = (".tar", ".zip")
    sidecar_suffixes = (".idx", ".index")
    gives_bytes = True

    def __init__(self, images: bool, root: str | None, encoding: str | None, verify: bool) -> None:
        self._images, self._root, self._encoding, self._verify = images, root, encoding, verify

    @property
    def index_options(self) -> object:
        return self._images, self._root, self._encoding

    def _listing(self, file: Source) -> Listing:
        return listing.of_tar(tar.members(file))

    def entries(self, shard: Shard) -> Iterator[Entries]:
        files = self._listing(shard.file)
        if not self._images:
            yield Entries(files.offsets, files.sizes, files.names, files.columns)
            return
        rows, classes = images_by_class(files.names, self._root)
        if rows:
            yield _images(files, rows, classes)
        else:
            yield from self._images_in_inner_tars(shard.file, files)

    def _images_in_inner_tars(self, file: Source, files: Listing) -> Iterator[Entries]:
        """ImageNet's training set is a tar that holds a tar for each class."""
        folders = {
            row: name[: -len(".tar")]
            for row, name in enumerate(files.names)
            if name.lower().endswith(".tar") and files.columns["method"][row] == IN_TAR
        }
        class_of = classes_of(folders.values(), self._root)
        for row, folder in folders.items():
            if folder in class_of:
                start, size = files.offsets.item(row), files.sizes.item(row)
                inner = listing.of_tar(tar.members(file, start, start + size))
                keys = [f"{files.names[row]}/{own}" for own in inner.names]
                rows, _ = images_by_class(keys, "")
                yield _images(inner._replace(names=keys), rows, [class_of[folder]] * len(rows))

    def problems(self, records: RecordSet[Bytes]) -> Iterator[FormatError]:
        for file in records._store.files:
            yield from link_problems(file.path, self._listing(file).broken_links)


class Archives(Tars):
    """Zip files, and any tar files among them. Indexing a zip file reads only its directory."""

    name = "archive"
    columns = listing.COLUMNS

    def _listing(self, file: Source) -> Listing:
        is_zip = listing.is_zip(file)
        return listing.of_zip(file, self._encoding) if is_zip else super()._listing(file)

    def decode(self, payload: Bytes, *columns: int) -> Bytes:
        size, stored_size, method, crc = columns
        if method == IN_TAR:
            return payload
        return content(payload, size, stored_size, method, crc if self._verify else None)


def _images(files: Listing, rows: list[int], classes: Sequence[str]) -> Entries:
    chosen = np.array(rows, np.intp)
    columns = {name: values[chosen] for name, values in files.columns.items()}
    keys = [files.names[row] for row in rows]
    return Entries(files.offsets[chosen], files.sizes[chosen], keys, columns, classes=classes)


def _open(
    paths: Paths,
    kind: type[Kind],
    root: str | None,
    encoding: str | None,
    verify: bool,
    **options: Any,
) -> Kind:
    names = expand(paths, Tars.suffixes, Tars.sidecar_suffixes)
    has_zip = False
    for number, name in enumerate(names):
        # Looking into each of many shards would cost more than the rest of reopening them.
        if not has_zip and not (number and os.fspath(name).lower().endswith(".tar")):
            file = describe(name, writable=options["writable"])
            names[number] = name if file.stamp.regular else file  # A pipe is read only once.
            has_zip = listing.is_zip(file)
    encoding = encoding and codecs.lookup(encoding).name
    container = (Archives if has_zip else Tars)(kind is LabelledSet, root, encoding, verify)
    return open_set(names, container, kind, **options)


def open(
    paths: Paths,
    *,
    verify: bool = True,
    encoding: str | None = None,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> ByteSet:
    """Open tar or zip files as a record set of the files that they hold.

    Args:
        paths: An archive, a list, a folder, a glob or a brace range. Tar and zip may be mixed.
        verify: False skips the CRC of each zip member that is read.
        encoding: That of a zip's names, such as "gbk", where they are not marked as UTF-8.
        mmap: False reads each member instead of mapping the archives.
        writable: True gives private copy-on-write pages; the files never change.
        cache: A folder for the index, or False to keep none.

    Returns:
        A set of uint8 arrays, whose keys are the members' names. Each is a view, unless the
        member is compressed.

    Raises:
        FormatError: An archive is damaged, encrypted, or compressed as a whole.

    Example:
        >>> import zipfile
        >>> from laymap.formats import archive
        >>> with zipfile.ZipFile("notes.zip", "w") as out:
        ...     out.writestr("notes/a.txt", "first")
        >>> bytes(archive.open("notes.zip").by_key("notes/a.txt"))
        b'first'
    """
    return _open(paths, ByteSet, None, encoding, verify, mmap=mmap, writable=writable, cache=cache)


def open_images(
    paths: Paths,
    root: str | None = None,
    *,
    verify: bool = True,
    encoding: str | None = None,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> LabelledSet[Bytes, int]:
    """Open tar or zip files that hold a folder of images, or a tar of them, for each class.

    Args:
        paths: As for `open`, and so are `verify`, `encoding`, `mmap`, `writable` and `cache`.
        root: The folder inside the archives whose subfolders are the classes, such as
            "data/train"; "" is the top. It is needed only if not all images lie side by side.

    Returns:
        A set of `(image file, label)`, with `classes` and `labels`. A label is its class's place
        in sorted order, as in torchvision's `ImageFolder`.

    Raises:
        FormatError: As for `open`; or there is no image, or the classes are unclear.
    """
    options: dict[str, Any] = {"mmap": mmap, "writable": writable, "cache": cache}
    images: LabelledSet[Bytes, int] = _open(paths, LabelledSet, root, encoding, verify, **options)
    if not len(images):
        place = "in a class's folder" if root is None else f"in a subfolder of {root!r}"
        hint = "archive.open(...).keys lists its files"
        raise FormatError(f"it holds no image {place}", path=images.paths[0], hint=hint)
    return images
