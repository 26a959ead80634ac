"""One whole shuffled epoch of images, through each loader with its own format and one decoder.

Every side uses two workers or threads. It runs in a network namespace with nothing but loopback.
"""

import dataclasses
import io
import json
import os
import sys
import tarfile
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks.disks import SLOW_DISK, rows_from, settle
from benchmarks.harness import OURS, interleave
from benchmarks.records.stores import write_array_record
from benchmarks.training import loopback
from benchmarks.training.threads import BATCH_SIZE, PARALLEL, decode, image_set
from laymap.formats import recordio, webdataset
from laymap.integrations.torch import Loader
from laymap.storage import pagecache
from laymap.storage.threads import map_in_threads

COUNT, SIDE, SHARDS = 6_400, 160, 8
FROM_TAR = "laymap, tar"
PATTERNS = {
    OURS: "a.rec",
    FROM_TAR: "tar/*",
    "DataLoader over loose files": "files/*",
    "WebDataset": "tar/*",
    "Grain": "a.array_record",
    "LitData": "litdata/*",
}


def prepare(folder):
    from litdata.streaming import Cache

    for name in ("files", "tar"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    image_set(folder, COUNT, SIDE, SIDE).rename(folder / "a.rec")
    recordio.write_index(folder / "a.rec")
    write_array_record(folder, recordio.open(folder / "a.rec"))
    samples = [(bytes(body), int(label)) for body, label in recordio.open_images(folder / "a.rec")]
    chunks = Cache(str(folder / "litdata"), chunk_size=COUNT // SHARDS)
    for number, (body, label) in enumerate(samples):
        (folder / f"files/{number}-{label}.jpg").write_bytes(body)
        chunks[number] = {"jpg": body, "cls": label}
    chunks.done()
    chunks.merge()
    for shard in range(SHARDS):
        with tarfile.open(folder / f"tar/{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as out:
            for number in range(shard, COUNT, SHARDS):
                body, label = samples[number]
                for suffix, data in (("jpg", body), ("cls", b"%d" % label)):
                    member = tarfile.TarInfo(f"{number}.{suffix}")
                    member.size = len(data)
                    out.addfile(member, io.BytesIO(data))
    os.sync()


def decode_fields(sample):
    label = sample["cls"] if isinstance(sample["cls"], int) else int(bytes(sample["cls"]))
    return decode((np.frombuffer(sample["jpg"], np.uint8), label))


def decode_payload(payload):
    return decode(recordio.unpack_image(np.frombuffer(payload, np.uint8))[:2])


class LooseFiles:
    def __init__(self, folder):
        self.paths = sorted(folder.iterdir())

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, position):
        path = self.paths[position]
        return decode_fields({"jpg": path.read_bytes(), "cls": int(path.stem.split("-")[1])})


def loaders(folder):
    """For each side, a function that opens its data and gives its loader."""
    import grain
    import litdata
    import webdataset as wds

    shards = sorted(map(str, folder.glob("tar/*")))
    threaded = {"batch_size": BATCH_SIZE, "num_threads": PARALLEL}
    forked = {"batch_size": BATCH_SIZE, "num_workers": PARALLEL}

    def through_grain():
        source = grain.sources.ArrayRecordDataSource([str(folder / "a.array_record")])
        shuffled = grain.MapDataset.source(source).shuffle(seed=0).map(decode_payload)
        return shuffled.batch(BATCH_SIZE).to_iter_dataset(grain.ReadOptions(16, 16))

    def through_litdata():
        chunks = litdata.StreamingDataset(
            str(folder / "litdata"), shuffle=True, transform=decode_fields
        )
        return litdata.StreamingDataLoader(chunks, **forked)

    def through_webdataset():
        stream = wds.WebDataset(shards, shardshuffle=SHARDS).shuffle(1000).map(decode_fields)
        return DataLoader(stream, **forked)

    return {
        OURS: lambda: Loader(recordio.open_images(folder / "a.rec"), transform=decode, **threaded),
        FROM_TAR: lambda: Loader(webdataset.open(shards), transform=decode_fields, **threaded),
        "DataLoader over loose files": lambda: DataLoader(
            LooseFiles(folder / "files"), shuffle=True, **forked
        ),
        "WebDataset": through_webdataset,
        "Grain": through_grain,
        "LitData": through_litdata,
    }


def measure(folder, disk):
    cv2.setNumThreads(1)
    torch.set_num_threads(1)

    def make_cold(side):
        settle()
        map_in_threads(pagecache.evict, list(folder.glob(PATTERNS[side])), threads=64)

    def epoch(loader):
        return sum(int(pixels[:, 0, 0].sum()) + int(labels.sum()) for pixels, labels in loader)

    sides = {name: lambda make=make: epoch(make()) for name, make in loaders(folder).items()}
    is_cold = disk != "warm"
    timed = interleave(
        "",
        sides,
        rounds=2 if is_cold else 3,
        units=COUNT,
        digest=int,
        before_side=make_cold if is_cold else None,
    )
    work = f"an epoch of {COUNT:,} images, {disk}"
    for peer in list(sides)[2:]:
        inexact = "its shuffle is only within buffers or chunks" * (
            peer in ("WebDataset", "LitData")
        )
        yield timed.row(peer, work=work, note=inexact)
    yield timed.row("WebDataset", ours=FROM_TAR, work=f"{work}, from the same tar shards")


def run(scratch):
    folder, mount = scratch / "epoch", scratch / "mount"
    own = [sys.executable, "-m", __name__]
    yield from rows_from(loopback.output_of(*own, folder, "warm").splitlines())
    yield from rows_from(
        loopback.output_of(SLOW_DISK, folder, mount, *own, mount, "2 ms disk").splitlines()
    )


if __name__ == "__main__":
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    folder, disk = Path(sys.argv[1]), sys.argv[2]
    if not (folder / "tar" / f"{SHARDS - 1}.tar").exists():
        prepare(folder)
    for row in measure(folder, disk):
        print(json.dumps(dataclasses.asdict(row)), flush=True)
