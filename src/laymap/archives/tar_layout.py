"""The headers of a tar file, after POSIX's description of `pax`."""

import numpy as np

from laymap.layout import Layout, array, call, computed, layout, raw, text, u8
from laymap.storage import Bytes

BLOCK = 512
POSIX_MAGIC = b"ustar\0"


@layout
class Header(Layout):
    """One block before each member. Numbers are octal text, and strings end at a NUL."""

    name: Bytes = array(np.uint8, 100)
    mode: bytes = raw(8)
    uid: bytes = raw(8)
    gid: bytes = raw(8)
    size: Bytes = array(np.uint8, 12)
    """After a first byte of 0x80, a big-endian integer instead."""
    mtime: bytes = raw(12)
    chksum: Bytes = array(np.uint8, 8)
    typeflag: int = u8()
    linkname: Bytes = array(np.uint8, 100)
    magic: Bytes = array(np.uint8, 6)
    version: bytes = raw(2)
    uname: bytes = raw(32)
    gname: bytes = raw(32)
    devmajor: bytes = raw(8)
    devminor: bytes = raw(8)
    prefix: Bytes = array(np.uint8, 155)
    """The name's first folders, if `magic` is `POSIX_MAGIC`."""
    unused: bytes = raw(12)


@layout
class Frame(Layout):
    """A header and its data, with no more parsed than it takes to reach the next header."""

    before: str = text(124)
    octal: bytes = raw(12)
    after: str = text(376)
    size: int = computed(call(int, call(bytes.rstrip, octal, b"\0 "), 8))
    data: Bytes = array(np.uint8, (size + (BLOCK - 1)) // BLOCK, BLOCK)
