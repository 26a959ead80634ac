"""The sampler, the torch loader and the Ray source."""

import importlib


def run(scratch):
    # Imported one by one, so that the tests can use `loopback` without torch.
    for part in "sampler", "loader", "threads", "epoch", "ray_source":
        yield from importlib.import_module(f"{__name__}.{part}").run(scratch)
