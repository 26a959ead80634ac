"""dmlc/MXNet RecordIO: `.rec` files with or without their `.idx`. See docs/recordio.md."""

from laymap.formats.recordio.header import boxes, pack_image, unpack_image
from laymap.formats.recordio.images import Images, open_images
from laymap.formats.recordio.packing import extract, pack
from laymap.formats.recordio.records import Records, open, open_part, record_starts
from laymap.formats.recordio.reindex import write_index
from laymap.formats.recordio.repair import repair
from laymap.formats.recordio.verify import check
from laymap.formats.recordio.writer import Writer

__all__ = [
    "Images",
    "Records",
    "Writer",
    "boxes",
    "check",
    "extract",
    "open",
    "open_images",
    "open_part",
    "pack",
    "pack_image",
    "record_starts",
    "repair",
    "unpack_image",
    "write_index",
]
