"""Telling image files by their names or first bytes, and their classes by their folders."""

import re
from collections.abc import Iterable, Sequence

from laymap.errors import FormatError
from laymap.storage import Bytes

_SIGNATURES = {
    ".jpg": rb"\xff\xd8\xff",
    ".png": rb"\x89PNG",
    ".gif": rb"GIF8",
    ".bmp": rb"BM....\0\0\0\0",
    ".tif": rb"II\*\0|MM\0\*",
    ".webp": rb"RIFF....WEBP",
}
IMAGE_SUFFIXES = (
    *_SIGNATURES,
    ".jpeg",
    ".jfif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".avif",
    ".heic",
    ".jp2",
    ".jxl",
)


def image_suffix(data: Bytes) -> str | None:
    """The usual suffix for the kind of image that some bytes are, if they are one."""
    start = data[:12].tobytes()
    kinds = (suffix for suffix, sign in _SIGNATURES.items() if re.match(sign, start, re.DOTALL))
    return next(kinds, None)


def images_by_class(paths: Sequence[str], root: str | None) -> tuple[list[int], list[str]]:
    """Choose the images among some paths, passing over hidden files and folders.

    Args:
        paths: With slashes between their parts.
        root: The folder whose subfolders are the classes; images elsewhere are passed over. By
            default each image's own folder is its class, and all those must lie side by side.

    Returns:
        The places of the images among `paths`, and the class of each.

    Raises:
        FormatError: There is no `root`, and the classes are unclear.
    """
    images = [
        (row, folder)
        for row, (folder, _, name) in enumerate(path.rpartition("/") for path in paths)
        if name.lower().endswith(IMAGE_SUFFIXES) and name[0] != "."
    ]
    class_of = classes_of((folder for _, folder in images), root)
    images = [image for image in images if image[1] in class_of]
    return [row for row, _ in images], [class_of[folder] for _, folder in images]


def classes_of(folders: Iterable[str], root: str | None) -> dict[str, str]:
    """The class of each folder of images that has one, as `images_by_class` finds it."""
    parts_of = {folder: _parts(folder) for folder in dict.fromkeys(folders)}
    visible = {
        folder: parts
        for folder, parts in parts_of.items()
        if not any(part[0] == "." and part != ".." for part in parts)
    }
    above = _common_parent(list(visible.values())) if root is None else _parts(root)
    depth = len(above)
    return {
        folder: parts[depth]
        for folder, parts in visible.items()
        if len(parts) > depth and parts[:depth] == above
    }


def _parts(folder: str) -> list[str]:
    return [part for part in folder.split("/") if part not in ("", ".")]


def _common_parent(folders: Sequence[list[str]]) -> list[str]:
    for parts in folders:
        if not parts:
            raise FormatError(
                "some images lie in no folder, so they have no class",
                hint="root='' passes over them, and archive.open gives every file",
            )
        if parts[:-1] != folders[0][:-1]:
            first, other = "/".join(folders[0]), "/".join(parts)
            raise FormatError(
                f"images lie in {first!r} and in {other!r}, so their classes are unclear",
                hint="name the folder that holds the class folders with root=",
            )
    return folders[0][:-1] if folders else []
