"""Record files made from the format's description, without laymap's writer."""

import itertools
import struct

MAGIC = b"\x0a\x23\xd7\xce"


def stored(payload, order="<", escape=True):
    magic = MAGIC if order == "<" else MAGIC[::-1]
    cuts = [at for at in range(0, len(payload), 4) if escape and payload[at : at + 4] == magic]
    parts = [payload[a + 4 : b] for a, b in itertools.pairwise([-4, *cuts, len(payload)])]
    flags = [1, *[2] * (len(parts) - 2), 3] if cuts else [0]
    return b"".join(
        magic + struct.pack(f"{order}I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
        for flag, part in zip(flags, parts, strict=True)
    )


def write(path, payloads, keys=None, index=True, **options):
    records = [stored(payload, **options) for payload in payloads]
    path.write_bytes(b"".join(records))
    if index:
        offsets = itertools.accumulate(map(len, records), initial=0)
        lines = zip(keys or range(len(records)), offsets, strict=False)
        path.with_suffix(".idx").write_bytes("".join(f"{k}\t{o}\n" for k, o in lines).encode())
    return path


def image(body, label, id=0, order="<"):
    if isinstance(label, list):
        return struct.pack(f"{order}IfQQ{len(label)}f", len(label), 0, id, 0, *label) + body
    return struct.pack(f"{order}IfQQ", 0, label, id, 0) + body


def write_faces(folder, sizes, body=b"jpeg", meta_at=None, meta=None):
    """A set with `sizes[k]` images of person k; the meta record goes at line `meta_at`, or last."""
    count = sum(sizes)
    classes = [person for person, size in enumerate(sizes) for _ in range(size)]
    firsts = itertools.pairwise(itertools.accumulate(sizes, initial=1))
    records = [(key, image(body, label, key)) for key, label in enumerate(classes, 1)]
    records += [(key, image(b"", list(span), key)) for key, span in enumerate(firsts, count + 1)]
    summary = (0, image(b"", meta or [count + 1, count + 1 + len(sizes)]))
    records.insert(len(records) if meta_at is None else meta_at, summary)
    return write(folder / "train.rec", [payload for _, payload in records], [k for k, _ in records])


def payloads_of(records):
    return [bytes(record) for record in records]


def numbered(count):
    return [b"record %d" % number + b"." * (number % 7) for number in range(count)]
