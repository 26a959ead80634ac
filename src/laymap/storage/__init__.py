"""Bytes in and out, with no format known. Only this package opens, maps or renames files."""

from laymap.storage.atomic import Draft, publish
from laymap.storage.file import File, Stamp, StrPath, Versioned
from laymap.storage.folders import publish_folder
from laymap.storage.source import Bytes, Source, open_together

__all__ = [
    "Bytes",
    "Draft",
    "File",
    "Source",
    "Stamp",
    "StrPath",
    "Versioned",
    "open_together",
    "publish",
    "publish_folder",
]
