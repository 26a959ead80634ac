"""dmlc/MXNet RecordIO: `.rec` files with or without their `.idx`. See docs/recordio.md."""

from laymap.formats.recordio.header import boxes, pack_image, unpack_image
from laymap.formats.recordio.images import Images, open_images
from laymap.formats.recordio.records import Records, open, open_part
from laymap.formats.recordio.writer import Writer

__all__ = [
    "Images",
    "Records",
    "Writer",
    "boxes",
    "open",
    "open_images",
    "open_part",
    "pack_image",
    "unpack_image",
]
