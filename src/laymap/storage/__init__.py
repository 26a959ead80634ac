"""Bytes in and out, with no format known. Only this package opens, maps or renames files."""

from laymap.storage.atomic import AtomicFile, atomic_write, require_writable
from laymap.storage.file import File, Stamp, StrPath, Versioned
from laymap.storage.folders import atomic_write_folder, open_folder
from laymap.storage.source import Bytes, Source, open_together

__all__ = [
    "AtomicFile",
    "Bytes",
    "File",
    "Source",
    "Stamp",
    "StrPath",
    "Versioned",
    "atomic_write",
    "atomic_write_folder",
    "open_folder",
    "open_together",
    "require_writable",
]
