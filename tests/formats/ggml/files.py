"""Small GGUF and whisper.cpp files, built by hand."""

import struct

F32, F16, Q4_0, Q5_0, Q8_0 = 0, 1, 2, 6, 8
U16, U32, I32, BOOL, STRING, ARRAY = 2, 4, 5, 7, 8, 9


def string(text, order="<"):
    return struct.pack(f"{order}Q", len(text.encode())) + text.encode()


def pair(key, value_type, code, *values, order="<", tail=b""):
    return string(key, order) + struct.pack(f"{order}I{code}", value_type, *values) + tail


def gguf(pairs=(), tensors=(), order="<", version=3, gap=0):
    """Each tensor is a name, dims, a type and its bytes."""
    head = b"GGUF" + struct.pack(f"{order}IQQ", version, len(tensors), len(pairs)) + b"".join(pairs)
    data = b""
    for name, dims, kind, content in tensors:
        head += string(name, order)
        head += struct.pack(f"{order}I{len(dims)}QIQ", len(dims), *dims, kind, len(data))
        data += content + bytes(-len(content) % 32 + gap)
    return head + bytes(-len(head) % 32) + data


def q8_0(scale, order="<"):
    """One block, of the values `scale * range(-16, 16)`."""
    return struct.pack(f"{order}e32b", scale, *range(-16, 16))


def split(folder, tensors, order="<"):
    """A part for each tensor; gives their paths."""
    paths, count = [], len(tensors)
    for number, tensor in enumerate(tensors):
        pairs = [
            pair("split.no", U16, "H", number, order=order),
            pair("split.count", U16, "H", count, order=order),
            pair("split.tensors.count", I32, "i", count, order=order),
        ]
        paths.append(folder / f"model-{number + 1:05}-of-{count:05}.gguf")
        paths[-1].write_bytes(gguf(pairs, [tensor], order))
    return paths


def record(name, dims, kind, content):
    return (
        struct.pack(f"<3i{len(dims)}i", len(dims), len(name), kind, *dims) + name.encode() + content
    )


def scalars(count):
    return b"".join(record(f"s{n}", (), F32, struct.pack("<f", n)) for n in range(count))


def whisper(ftype=2007, n_scalars=10, block=None):
    """A model with no layers, which has 11 tensors."""
    head = b"lmgg" + struct.pack("<11i", 3, 1, 32, 1, 0, 1, 32, 1, 0, 2, ftype)
    filters = struct.pack("<2i4f", 2, 2, 1, 2, 3, 4)
    vocabulary = struct.pack("<2i2si", 2, 2, b"\xe2\x82", 0)
    embedding = record("embedding", (32, 1), Q8_0, block or q8_0(0.5))
    return head + filters + vocabulary + embedding + scalars(n_scalars)


def silero():
    numbers = struct.pack("<13i", 6, 2, 0, 512, 64, 1, 129, 128, 3, 128, 128, 128, 1)
    weight = record("weight", (2, 1), F16, struct.pack("<2e", 1, 2))
    return b"lmgg\x0a\0\0\0silero-16k" + numbers + weight + scalars(8)
