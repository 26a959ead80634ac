"""TFRecord files, read in place and in any order, without TensorFlow. See docs/tfrecord.md."""

from collections.abc import Iterable

from laymap.formats.tfrecord.container import Examples, Payloads
from laymap.formats.tfrecord.example import Example
from laymap.formats.tfrecord.frame import Frame, starts_with_frame
from laymap.records import ByteSet, Paths, RecordSet, open_set
from laymap.storage.cache import CacheOption

__all__ = ["Example", "Frame", "open", "open_examples", "starts_with_frame"]


def open(
    paths: Paths,
    *,
    verify: bool = True,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> ByteSet:
    """Open TFRecord files as one set of payloads. They are indexed once, into the cache.

    Args:
        paths: A file, a list, a folder, a glob, a brace range or `name@N`.
        verify: False skips each payload's checksum. Those of the lengths are always verified.
        mmap: False reads each record instead of mapping the files.
        writable: True gives private copy-on-write pages; the files never change.
        cache: A folder for the index, or False to keep none.

    Returns:
        A set whose items are uint8 views.

    Raises:
        FormatError: A file is cut short, damaged, or compressed as a whole. A damaged payload
            raises when it is read.

    Example:
        >>> from pathlib import Path
        >>> from laymap.formats import tfrecord
        >>> _ = Path("a.tfrecord").write_bytes(bytes(8) + bytes.fromhex("29039807d8ea82a2"))
        >>> tfrecord.open("a.tfrecord").sizes.tolist()
        [0]
    """
    return open_set(paths, Payloads(verify), ByteSet, mmap=mmap, writable=writable, cache=cache)


def open_examples(
    paths: Paths,
    features: str | Iterable[str] | None = None,
    *,
    verify: bool = True,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> RecordSet[Example]:
    """Open TFRecord files of `tf.train.Example` or `SequenceExample` as one set of dicts.

    Args:
        paths: A file, a list, a folder, a glob, a brace range or `name@N`.
        features: The names to decode; by default all. A record gives those that it has.
        verify: False skips each payload's checksum. Those of the lengths are always verified.
        mmap: False reads each record instead of mapping the files.
        writable: True gives private copy-on-write pages; the files never change.
        cache: A folder for the index, or False to keep none.

    Returns:
        A set of dicts from name to an int64 array, a float32 array, or a list of uint8 views.
        A SequenceExample's feature list is a list of those, with one for each step.

    Raises:
        FormatError: A file is cut short, damaged, or compressed as a whole. A record that is
            damaged, or is no Example, raises when it is read.
    """
    names = [features] if isinstance(features, str) else features
    container = Examples(verify, None if names is None else frozenset(names))
    return open_set(paths, container, mmap=mmap, writable=writable, cache=cache)
