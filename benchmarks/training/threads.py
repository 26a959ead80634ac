"""Decoding JPEGs in the loader's threads, against torch's `DataLoader` with worker processes."""

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks.harness import OURS, interleave
from benchmarks.training.inputs import scaled
from laymap import Sampler
from laymap.formats import recordio
from laymap.integrations.torch import Loader

BATCH_SIZE = 128
PARALLEL = 2
LARGEST_SIDE = 224
DISTINCT_PICTURES = 64
CASES = (112, 112, 40_000, 1.4, 2), (500, 375, 5_000, 1.1, 1.3)
"""Width, height and number of the images, then the floor and the goal."""


def picture(chance, width, height):
    """Smooth shapes under grain, which compress about as photographs do."""
    coarse = chance.uniform(0, 255, (height // 16, width // 16, 3))
    smooth = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    pixels = (smooth + chance.normal(0, 6, smooth.shape)).clip(0, 255).astype(np.uint8)
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def image_set(scratch, count, width, height):
    path = scratch / f"training-{count}-jpegs-{width}x{height}.rec"
    if not path.exists():
        chance = np.random.default_rng(0)
        pictures = [picture(chance, width, height) for _ in range(DISTINCT_PICTURES)]
        with recordio.Writer(path) as out:
            for number in range(count):
                out.write(recordio.pack_image(pictures[number % len(pictures)], number % 1000))
    return path


def decode(sample):
    body, label = sample
    pixels = cv2.imdecode(body, cv2.IMREAD_COLOR)
    if max(pixels.shape) > LARGEST_SIDE:
        pixels = cv2.resize(pixels, (LARGEST_SIDE, LARGEST_SIDE))
    return pixels, int(label)


class Decoded:
    """The same records and decoder for torch's loader, read by batch."""

    def __init__(self, images):
        self.images = images

    def __len__(self):
        return len(self.images)

    def __getitems__(self, positions):
        return [decode(sample) for sample in self.images.batch(positions)]


def epoch(loader):
    """A digest that needs every batch. No side pays for reading all the pixels."""
    return sum(int(pixels[:, 0, 0].sum() + labels.sum()) for pixels, labels in loader)


def threads_row(images, width, height, floor, goal):
    ours = Loader(images, BATCH_SIZE, transform=decode, num_threads=PARALLEL)
    theirs = DataLoader(
        Decoded(images),
        batch_sampler=Sampler(len(images), BATCH_SIZE),
        num_workers=PARALLEL,
        persistent_workers=True,  # Torch at its best: the workers start in the first round.
    )
    timings = interleave(
        f"{PARALLEL} loader threads decoding JPEGs of {width} x {height}",
        {OURS: lambda: epoch(ours), f"DataLoader, {PARALLEL} workers": lambda: epoch(theirs)},
        rounds=5,
        units=len(images),
        digest=int,
    )
    return timings.row(floor=floor, goal=goal)


def run(scratch):
    # The libraries' own thread pools would compete with both sides for the cores.
    before = cv2.getNumThreads(), torch.get_num_threads()
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    for width, height, count, floor, goal in CASES:
        with recordio.open_images(image_set(scratch, scaled(count), width, height)) as images:
            yield threads_row(images, width, height, floor, goal)
    cv2.setNumThreads(before[0])
    torch.set_num_threads(before[1])
