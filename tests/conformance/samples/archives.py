import zipfile

import numpy as np

from laymap.formats import archive, webdataset
from tests.conformance.sample import Sample
from tests.formats.archive.files import tar_bytes, write_zip

FILES = [("cat/0.jpg", b"first"), ("dog/größe.png", b"the second")]
FIELDS = [("0.txt", b"zero"), ("0.cls", b""), ("1.txt", b"one"), ("1.cls", b"")]


def write_tar(path, members):
    """With no end blocks, since every length is cut."""
    path.write_bytes(tar_bytes(members)[:-1024])
    return path


def build_mixed(folder, order):
    write_tar(folder / "a.tar", FILES[:1])
    write_zip(folder / "b.zip", FILES)
    with zipfile.ZipFile(folder / "b.zip", "a") as out:
        for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            out.writestr(f"{method}.txt", b"again and " * 9, method)
    return folder


def sample(name, build, flatten=list, **options):
    return Sample(
        name,
        build,
        values=lambda records: {"items": flatten(records), "count": len(records.keys)},
        is_valid_cut=lambda whole, cut: all(own in whole["items"] for own in cut["items"]),
        view_type=np.ndarray,
        orders="<",
        **{"views": lambda records: [records[0], *records.batch([1] * 20)], **options},
    )


SAMPLES = [
    sample("tar", lambda folder, order: write_tar(folder / "a.tar", FILES)),
    sample("zip", lambda folder, order: write_zip(folder / "a.zip", FILES)),
    sample("tar and compressed zip", build_mixed),
    sample(
        "images in a zip",
        lambda folder, order: write_zip(folder / "a.zip", FILES),
        views=lambda images: [body for body, _ in images],
        open=archive.open_images,
        detected=False,
    ),
    sample(
        "webdataset",
        lambda folder, order: write_tar(folder / "a.tar", FIELDS),
        lambda samples: [field for own in samples for field in own.items()],
        views=lambda samples: [samples[0]["txt"], samples.batch([1] * 20)[0]["txt"]],
        open=webdataset.open,
        detected=False,
    ),
]
