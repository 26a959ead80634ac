"""Kaldi's objects, built by hand."""

import io
import struct
import wave

import numpy as np


def integer(value):
    return struct.pack("<bi", 4, value)


def binary(values):
    values = np.asarray(values)
    if values.dtype.kind == "i":
        return b"\0B" + b"".join(map(integer, [len(values), *values]))
    token = {4: b"F", 8: b"D"}[values.itemsize] + {1: b"V ", 2: b"M "}[values.ndim]
    return b"\0B" + token + b"".join(map(integer, values.shape)) + values.tobytes()


def compressed(token, codes):
    """Three rows of two columns, with values from 0 to 40."""
    return b"\0B" + token + struct.pack("<ffii", 0, 40, 3, 2) + bytes.fromhex(codes)


CM = compressed(b"CM ", "0000 6606 9919 9a19 0040 ff7f feff ffff 0040e0 0040ff")
CM2 = compressed(b"CM2 ", "0000 0040 6606 ff7f 9919 ffff")
CM3 = compressed(b"CM3 ", "00 40 06 7f 19 ff")


def wav(samples, rate=8000, width=2):
    samples, out = np.asarray(samples, "<i2"), io.BytesIO()
    with wave.open(out, "wb") as writer:
        writer.setparams((samples.shape[1], width, rate, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    return out.getvalue()


def matrix(rows, cols=3, first=0):
    return np.arange(first, first + rows * cols, dtype=np.float32).reshape(rows, cols)


def write(path, objects, *, scp=True):
    """Write an ark of key to stored object, and beside it an scp with absolute paths."""
    content, lines = bytearray(), []
    for key, stored in objects.items():
        content += f"{key} ".encode()
        lines.append(f"{key} {path}:{len(content)}\n")
        content += stored
    path.write_bytes(content)
    if scp:
        path.with_suffix(".scp").write_text("".join(lines), "utf-8")
    return path
