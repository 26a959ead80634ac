"""Pack images of digits, and train a small network on them. It needs torch and pillow.

    python digits.py pack digits.rec
    torchrun --nproc-per-node 2 digits.py train digits.rec checkpoint.pt --stop-after 20
    torchrun --nproc-per-node 1 digits.py train digits.rec checkpoint.pt

The last command resumes in the middle of an epoch, on fewer ranks, and ends with the weights that
an uninterrupted run gives, up to rounding.
"""

import argparse
import io
import random
from pathlib import Path

import numpy as np
import torch
import torch.distributed as distributed
from PIL import Image, ImageDraw, ImageFont
from torch import nn

from laymap.formats import recordio
from laymap.integrations.torch import Loader

IMAGES = 2003
HELD_OUT = 200
RECORDS_PER_STEP = 32  # Over all ranks together.
STEPS_PER_CHECKPOINT = 10


def pack(path):
    """Draw digits at random sizes, places and angles, and store them as JPEG."""
    chance = random.Random(0)
    with recordio.Writer(path) as out:
        for number in range(IMAGES):
            digit = chance.randrange(10)
            font = ImageFont.load_default(chance.randint(16, 24))
            centre = chance.uniform(11, 17), chance.uniform(11, 17)
            image, jpeg = Image.new("L", (28, 28)), io.BytesIO()
            ImageDraw.Draw(image).text(centre, str(digit), 255, font, anchor="mm")
            image.rotate(chance.uniform(-20, 20), Image.Resampling.BILINEAR).save(jpeg, "JPEG")
            out.write(recordio.pack_image(jpeg.getvalue(), digit, id=number))


def decode(sample):
    """Runs in the workers, on a view of the mapped file."""
    body, label = sample
    pixels = np.asarray(Image.open(io.BytesIO(body)), np.float32)
    return pixels[None] / 255, int(label)


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 5), nn.GELU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(16, 32, 5), nn.GELU(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.LayerNorm(512), nn.Linear(512, 10)),
    )


def accuracy(model, images):
    """Every image counts once, since no rank's share is padded."""
    correct = torch.tensor(0)
    with torch.no_grad():
        for pixels, labels in Loader(images, 64, transform=decode, shuffle=False):
            correct += (model(pixels).argmax(1) == labels).sum()
    distributed.all_reduce(correct)
    return correct.item() / len(images)


def save(parts, checkpoint):
    """One rank's state serves all; the rename keeps a killed run from leaving half a file."""
    if distributed.get_rank() == 0:
        draft = checkpoint.with_suffix(".draft")
        torch.save({name: part.state_dict() for name, part in parts.items()}, draft)
        draft.replace(checkpoint)


def train(path, checkpoint, epochs, stop_after):
    images = recordio.open_images(path)
    batch_size = RECORDS_PER_STEP // distributed.get_world_size()
    loader = Loader(images[HELD_OUT:], batch_size, transform=decode, num_workers=1)
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    parts = {"loader": loader, "model": model, "optimizer": optimizer}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)

    parallel = nn.parallel.DistributedDataParallel(model)
    steps = 0
    while loader.sampler.epoch < epochs:
        for pixels, labels in loader:
            # Not the mean, which would give more weight to the records of a short last batch.
            loss = nn.functional.cross_entropy(parallel(pixels), labels, reduction="sum")
            optimizer.zero_grad()
            (loss / batch_size).backward()
            optimizer.step()
            steps += 1
            if steps % STEPS_PER_CHECKPOINT == 0 or steps == stop_after:
                save(parts, checkpoint)
            if steps == stop_after:
                return
        save(parts, checkpoint)
        score = accuracy(model, images[:HELD_OUT])
        if distributed.get_rank() == 0:
            print(f"epoch {loader.sampler.epoch} of {epochs}: held-out accuracy {score:.3f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("pack").add_argument("records", type=Path)
    training = commands.add_parser("train")
    training.add_argument("records", type=Path)
    training.add_argument("checkpoint", type=Path)
    training.add_argument("--epochs", type=int, default=4)
    training.add_argument("--stop-after", type=int, metavar="STEPS")
    arguments = parser.parse_args()
    if arguments.command == "pack":
        pack(arguments.records)
    else:
        distributed.init_process_group("gloo")
        train(arguments.records, arguments.checkpoint, arguments.epochs, arguments.stop_after)
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
