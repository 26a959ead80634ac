"""TFRecord files."""

import google_crc32c


def masked_crc(data: bytes) -> int:
    """CRC-32C, rotated and offset as TensorFlow stores it."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def starts_with_frame(head: bytes) -> bool:
    """Whether a file starts with a length and its checksum, which is the format's only sign."""
    return masked_crc(head[:8]) == int.from_bytes(head[8:12], "little")
