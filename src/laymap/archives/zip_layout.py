"""The headers of a zip file, after PKWARE's APPNOTE.TXT, section 4.3."""

from laymap.layout import Layout, bits, layout, magic, raw, require, u8, u16, u32, u64

END_MAGIC = b"PK\5\6"
LOCATOR_MAGIC = b"PK\6\7"
LOCAL_MAGIC = b"PK\3\4"
IN_ZIP64_EXTRA = 0xFFFFFFFF
"""What a 32-bit field holds if its value is in the zip64 extra field."""


@layout
class EndRecord(Layout):
    """The last structure of the file, but for its comment."""

    signature: bytes = magic(END_MAGIC)
    disk: int = u16()
    directory_disk: int = u16()
    disk_count: int = u16()
    count: int = u16()
    directory_size: int = u32()
    directory_offset: int = u32()
    comment_length: int = u16()


@layout
class Zip64End(Layout):
    """The zip64 end record and its locator. They lie before `EndRecord`, and override it."""

    signature: bytes = magic(b"PK\6\6")
    record_size: int = u64()
    version_made_by: int = u16()
    version_needed: int = u16()
    disk: int = u32()
    directory_disk: int = u32()
    disk_count: int = u64()
    count: int = u64()
    directory_size: int = u64()
    directory_offset: int = u64()
    locator_signature: bytes = magic(LOCATOR_MAGIC)
    record_disk: int = u32()
    record_offset: int = u64()
    disks: int = u32()


@layout
class CentralEntry(Layout):
    """One member in the central directory."""

    signature: int = u32()
    is_entry: None = require(signature == 0x02014B50, "an entry of the central directory")
    version_made_by: int = u8()
    system: int = u8()
    version_needed: int = u16()
    flags: int = u16()
    is_encrypted: int = bits(flags, 0, 1)
    is_utf8: int = bits(flags, 11, 1)
    method: int = u16()
    modified: int = u32()
    crc: int = u32()
    stored_size: int = u32()
    size: int = u32()
    name_length: int = u16()
    extra_length: int = u16()
    comment_length: int = u16()
    disk: int = u16()
    internal_attributes: int = u16()
    dos_attributes: int = u16()
    mode: int = u16()
    header_offset: int = u32()
    name: bytes = raw(name_length)
    extra: bytes = raw(extra_length)
    comment: bytes = raw(comment_length)


@layout
class ExtraField(Layout):
    """One of the back-to-back fields in an entry's `extra`."""

    tag: int = u16()
    length: int = u16()
    body: bytes = raw(length)


@layout
class LocalHeader(Layout):
    """What precedes a member's data. Its lengths can differ from those in the directory."""

    signature: int = u32()
    is_header: None = require(signature == 0x04034B50, "a member's local header")
    repeated: bytes = raw(22)
    """Flags, method, time, CRC and sizes, which streaming writers leave unset."""
    name_length: int = u16()
    extra_length: int = u16()
    name: bytes = raw(name_length)
    extra: bytes = raw(extra_length)
