import numpy as np

from laymap.formats import recordio
from tests.conformance.sample import Sample
from tests.formats.recordio.files import MAGIC, image, write

PAYLOADS = [b"first", b"", b"abcd" + MAGIC + b"split", b"the last"]


def is_shorter_set(whole, cut):
    return cut["payloads"] == whole["payloads"][: len(cut["payloads"])]


def records_sample(name, **options):
    return Sample(
        name,
        lambda folder, order: write(folder / "a.rec", PAYLOADS, order=order, **options),
        values=lambda records: {"payloads": list(records), "keys": records.keys},
        views=lambda records: [records[0], *records.batch([3] * 20)],
        is_valid_cut=is_shorter_set,
        view_type=np.ndarray,
    )


def build_shards(folder, order):
    for number in (0, 1):
        write(folder / f"{number}.rec", PAYLOADS[number::2], [number, number + 2], order=order)
    return folder


SAMPLES = [
    records_sample("records", keys=["a", "b", "c", "d"]),
    records_sample("records without an index", index=False),
    Sample(
        "records in shards",
        build_shards,
        values=lambda records: {"payloads": list(records), "keys": records.keys},
        views=lambda records: [records[0], *records.batch([3] * 20)],
        is_valid_cut=lambda whole, cut: all(own in whole["payloads"] for own in cut["payloads"]),
        view_type=np.ndarray,
    ),
    Sample(
        "images",
        lambda folder, order: write(
            folder / "a.rec",
            [image(b"one", 1, order=order), image(b"two", [2, 3], order=order)],
            order=order,
        ),
        values=lambda images: {"payloads": list(images), "count": len(images.labels)},
        views=lambda images: [body for body, _ in images],
        open=recordio.open_images,
        is_valid_cut=is_shorter_set,
        view_type=np.ndarray,
        detected=False,
    ),
]
