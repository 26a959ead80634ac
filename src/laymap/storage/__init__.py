"""Bytes in and out, with no format known. Only this package opens, maps or renames files."""

from laymap.storage.atomic import AtomicFile, atomic_write, require_writable
from laymap.storage.file import Stamp, StrPath
from laymap.storage.folders import atomic_write_folder, open_folder
from laymap.storage.mapping import Bytes
from laymap.storage.source import Source
from laymap.storage.versions import open_consistent, open_together

__all__ = [
    "AtomicFile",
    "Bytes",
    "Source",
    "Stamp",
    "StrPath",
    "atomic_write",
    "atomic_write_folder",
    "open_consistent",
    "open_folder",
    "open_together",
    "require_writable",
]
