"""Opening NNTrainer models and TIML states, as their layers and their weights grow."""

from functools import partial

import numpy as np

from benchmarks.harness import OURS, Row, interleave
from laymap.formats import nntrainer, timl

LAYER_COUNTS = (100, 1_000, 10_000)
NARROW_WIDTH = 16
FEW_LAYERS = 100
WIDTHS = (100, 316, 1_000)
"""A layer holds about the square of its width, so each step is tenfold: 4, 40 and 400 MB."""

READ = "mmap=False"


def _fill(path, layers, floats_each):
    if not path.exists():
        block = np.random.default_rng(0).random(floats_each, np.float32).tobytes()
        with path.open("wb") as file:
            file.writelines([block] * layers)
    return path


def _nntrainer(scratch, layers, width):
    """Write a model; gives a function that opens it and reads one row of its last weight."""
    weights = _fill(scratch / f"net-{layers}-{width}.bin", layers, width * width + width)
    ini = weights.with_suffix(".ini")
    ini.write_text(
        f"[Model]\nsave_path = {weights.name}\n[in]\ntype = input\ninput_shape = {width}\n"
        + "".join(
            f"[fc{n}]\ntype = fully_connected\nunit = {width}\nactivation = relu\n"
            for n in range(layers)
        )
    )

    def peek(**options):
        model = nntrainer.open_model(ini, **options)
        return model.weights[f"fc{layers - 1}:weight"][0, 0, -1].tobytes()

    return peek


def _timl(scratch, layers, width):
    """Likewise, for the states of as many layers and about as many bytes."""
    layer = timl.Layer(1, width, width // 3, 1)
    path = _fill(scratch / f"states-{layers}-{width}.bin", layers, 3 * layer.size)

    def peek(**options):
        return timl.open_states(path, [layer] * layers, **options)[-1].derivative[-width:].tobytes()

    return peek


def _time(work, peek):
    return interleave(work, {OURS: peek, READ: partial(peek, mmap=False)}, digest=bytes)


def run(scratch):
    for name, build in (("NNTrainer", _nntrainer), ("TIML", _timl)):
        for layers in LAYER_COUNTS:
            timings = _time(f"{name}: open {layers:,} layers", build(scratch, layers, NARROW_WIDTH))
            seconds = timings.median(OURS)
            yield Row(
                timings.work, seconds=seconds, note=f"{seconds / layers * 1e6:.1f} µs a layer"
            )
        for width in WIDTHS:
            megabytes = FEW_LAYERS * width * width * 4 / 1e6
            work = f"{name}: open {FEW_LAYERS} layers of {megabytes:,.0f} MB in all, read one row"
            yield _time(work, build(scratch, FEW_LAYERS, width)).row(READ)
