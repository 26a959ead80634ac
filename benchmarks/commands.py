"""Importing, and each command from start to exit, beside the time that Python and numpy need."""

import shutil
import subprocess
import sys
import time

import numpy as np
import pocketsphinx

from benchmarks.harness import OURS, interleave
from laymap.formats import recordio

IMAGES = 20_000
NUMPY = "`import numpy`"


def python(*arguments):
    return lambda: subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL
    )


def run(scratch):
    baseline = python("-c", "import numpy")
    imports = {
        OURS: python("-c", "import laymap"),
        "with numpy": python("-c", "import numpy, laymap"),
        "recordio": python("-c", "import laymap.formats.recordio"),
        NUMPY: baseline,
    }
    timed = interleave("`import laymap`", imports, rounds=21)
    yield timed.row(NUMPY, floor=1 / 1.5, goal=1 / 1.2)
    yield timed.row(NUMPY, ours="with numpy", work="`import numpy, laymap`")
    yield timed.row(NUMPY, ours="recordio", work="`import laymap.formats.recordio`")

    path, chance = scratch / "commands.rec", np.random.default_rng(0)
    with recordio.Writer(path) as out:
        for number in range(IMAGES):
            out.write(
                recordio.pack_image(b"\xff\xd8\xff" + chance.bytes(5000), number % 10, number)
            )
    recordio.extract(recordio.open(path), scratch / "images")
    model, out = pocketsphinx.get_model_path("en-us/en-us"), scratch / "out"
    time.sleep(0.1)
    commands = {
        "`info`, en-us model": ("info", model),
        "`check`, en-us model": ("check", model),
        "`convert`, en-us model to big-endian": (
            "convert",
            model,
            out / "model",
            "--byte-order",
            "big",
        ),
        "`get`, one array of the en-us model": ("get", model, "transitions", out / "a.npy"),
        "`diff`, en-us model with itself": ("diff", model, model),
        "`prefetch`, en-us model, warm": ("prefetch", model),
        "`cache`": ("cache",),
        "`info`, 100 MB of records": ("info", path),
        "`check`, 100 MB of records": ("check", path),
        "`index`, 100 MB of records": ("index", path, out / "c.idx"),
        "`repair`, 100 MB of records": ("repair", path, out / "a.rec"),
        f"`pack`, {IMAGES:,} images": ("pack", scratch / "images/labels.lst", out / "b.rec"),
        f"`extract`, {IMAGES:,} images": ("extract", path, out / "images"),
    }

    def clear():
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()

    sides = {name: python("-m", "laymap", *arguments) for name, arguments in commands.items()}
    limits = {
        NUMPY: baseline,
        "`cp -r`": lambda: subprocess.run(
            ["cp", "-r", scratch / "images", out / "copy"], check=True
        ),
    }
    timed = interleave("", sides | limits, rounds=5, before_round=clear)
    for name in commands:
        yield timed.row("`cp -r`" if "images" in name else NUMPY, ours=name, work=name)
