"""Common files that laymap does not read, so that none is called damaged or taken for another."""

from typing import NamedTuple

from laymap.formats.probe import Probe


class Foreign(NamedTuple):
    """A kind of file, and what to do with one."""

    kind: str
    hint: str | None = None


def _use(*readers: str) -> str:
    return f"read it with {' or '.join(readers)}"


_PACK = "`laymap pack` makes a record set of a folder of images"

_BY_MAGIC = {
    rb"RIF[FX]....WAVE|RF64....WAVE": Foreign("a WAV file", _use("soundfile", "a layout")),
    rb"fLaC\0|fLaC\x80": Foreign("a FLAC file", _use("soundfile")),
    rb"OggS\0": Foreign("an Ogg file", _use("soundfile")),
    rb"ID3[\2-\4]\0": Foreign("an MP3 file", _use("soundfile")),
    rb"NIST_1A\n": Foreign("a NIST SPHERE file", _use("soundfile")),
    rb"\0\0\0.ftyp": Foreign("an MP4, HEIC or AVIF file"),
    rb"PAR1": Foreign("a Parquet file", _use("pyarrow")),
    rb"ARROW1\0\0|\xff\xff\xff\xff..\0\0\x10\0\0\0": Foreign("an Arrow file", _use("pyarrow")),
    rb"\x89HDF\r\n": Foreign("an HDF5 file", _use("h5py")),
    rb"MATLAB \d\.\d MAT-file": Foreign("a MATLAB file", _use("scipy.io.loadmat", "h5py")),
    rb"SQLite format 3\0": Foreign("an SQLite database"),
    rb".{16}\xde\xc0\xef\xbe": Foreign("an LMDB database", _use("lmdb")),
    rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": Foreign("an ArrayRecord file", _use("array-record")),
    rb"....TFL3": Foreign("a TensorFlow Lite model"),
    rb"\xff\xd8\xff[\xdb\xe0-\xef\xfe]": Foreign("a JPEG image", _PACK),
    rb"\x89PNG\r\n": Foreign("a PNG image", _PACK),
    rb"GIF8[79]a": Foreign("a GIF image", _PACK),
    rb"RIFF....WEBP": Foreign("a WebP image", _PACK),
    rb"II\*\0|MM\0\*": Foreign("a TIFF image", _PACK),
    rb"BM....\0\0\0\0..\0\0.\0\0\0": Foreign("a BMP image", _PACK),
    rb"%PDF-\d": Foreign("a PDF document"),
    rb"\x28\xb5\x2f\xfd": Foreign("compressed with Zstandard", "unpack it with `unzstd`"),
    rb"7z\xbc\xaf\x27\x1c": Foreign("a 7-Zip archive", "unpack it with `7z x`"),
    rb"Rar!\x1a\x07": Foreign("a RAR archive", "unpack it with `unrar x`"),
}
_BY_OWN_SUFFIX = {
    ".distcp": Foreign(
        "a part of a distributed torch checkpoint",
        "`python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER OUT` joins it",
    ),
    ".pt2": Foreign("an exported torch program", _use("torch.export.load")),
}
"""These hold checkpoints, and so have their magic."""
_INDEX = Foreign("an index or a list", "open the data file beside it, such as the .rec file")
_BY_SUFFIX = {
    **dict.fromkeys((".idx", ".lst"), _INDEX),
    **dict.fromkeys((".pkl", ".pickle"), Foreign("a Python pickle", "laymap runs none")),
    **dict.fromkeys((".csv", ".tsv"), Foreign("a table of text", _use("pandas", "pyarrow"))),
    **dict.fromkeys((".toml", ".yaml", ".yml", ".cfg"), Foreign("a configuration file")),
    **dict.fromkeys((".md", ".rst", ".html"), Foreign("a document")),
    ".py": Foreign("a Python program"),
}


def by_magic(probe: Probe) -> Foreign | None:
    """What a file's content proves it to be."""
    return next((foreign for magic, foreign in _BY_MAGIC.items() if probe.starts(magic)), None)


def by_own_suffix(probe: Probe) -> Foreign | None:
    """What a file's name says it is, even if it starts as one of our formats does."""
    return next((kind for suffix, kind in _BY_OWN_SUFFIX.items() if probe.named(suffix)), None)


def by_suffix(probe: Probe) -> Foreign | None:
    """What a file's name says it is."""
    return next((foreign for suffix, foreign in _BY_SUFFIX.items() if probe.named(suffix)), None)


def by_weak_sign(probe: Probe) -> Foreign | None:
    """What a file is that would otherwise pass for one of our formats with no magic."""
    from laymap.formats.sphinx.unsupported import unsupported_kind

    kind = unsupported_kind(probe.head)
    return None if kind is None else Foreign(kind)
