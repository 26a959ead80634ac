"""Protobuf messages and TFRecord frames, written by hand."""

import struct

import google_crc32c


def varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, *parts):
    """An integer is a varint; strings and bytes are joined behind their length."""
    if parts and isinstance(parts[0], int):
        return b"".join(varint(number << 3) + varint(part) for part in parts)
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(number << 3 | 2) + varint(len(body)) + body


def masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def frame_head(size):
    length = struct.pack("<Q", size)
    return length + masked_crc(length)


def frames(*payloads):
    return b"".join(frame_head(len(data)) + data + masked_crc(data) for data in payloads)
