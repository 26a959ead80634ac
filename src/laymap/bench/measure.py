"""Running both sides in turn, each time in a fresh process."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import laymap
from laymap.bench import workloads
from laymap.errors import LaymapError
from laymap.formats.detection import detect, function_named
from laymap.storage.memory import available_memory, private_memory

_BATCH_SIZE = 256
_RANDOM_BATCHES = 40


class Figures(NamedTuple):
    """One side's results. Times are in seconds."""

    first_value: float
    random_item: float
    full_pass: float
    private_bytes: float | None


class Comparison(NamedTuple):
    """Medians over the rounds; `in_memory` is None for data that would not fit."""

    path: str
    format: str
    size: int
    mapped: Figures
    in_memory: Figures | None


def compare(
    path: str, options: Mapping[str, Any], rounds: int, progress: Callable[[int, int], object]
) -> Comparison:
    """Measure both sides, which must read the same bytes."""
    found, _ = detect(path)
    with laymap.open(path, **options) as opened:  # Fills the cache, as any first use does.
        size = sum(extent.size for extent in opened.byte_map())
    room = available_memory()
    sides = [False] if 0 < room < 2 * size else [False, True]
    runs: dict[bool, list[Figures]] = {side: [] for side in sides}
    checksums = set()
    for number in range(rounds * len(sides)):
        progress(number, rounds * len(sides))
        side = sides[number % len(sides)]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                figures, checksum = process.submit(_one_side, path, options, side).result()
            except BrokenExecutor as error:
                raise LaymapError(f"{path}: the measuring process died; out of memory?") from error
        runs[side].append(figures)
        checksums.add(checksum)
    if len(checksums) > 1:
        raise LaymapError(f"{path}: the runs read different bytes; is the file changing?")
    medians = {side: _median(figures) for side, figures in runs.items()}
    return Comparison(path, found.name, size, medians[False], medians.get(True))


def _median(runs: list[Figures]) -> Figures:
    columns: list[Any] = [
        None if None in column else statistics.median(column) for column in zip(*runs, strict=True)
    ]
    return Figures(*columns)


def _one_side(path: str, options: Mapping[str, Any], in_memory: bool) -> tuple[Figures, int]:
    function_named(detect(path)[0].opener)  # Importing is no part of loading.
    chance = np.random.default_rng(0)
    memory_before, started = private_memory(), time.perf_counter()
    work = workloads.load(path, in_memory=in_memory, **options)
    if not work.items:
        raise LaymapError(f"{path}: it holds nothing to measure")
    checksum = work.read([0])
    first_value = time.perf_counter() - started

    batches = chance.integers(work.items, size=(_RANDOM_BATCHES, _BATCH_SIZE)).tolist()
    started = time.perf_counter()
    checksum += sum(map(work.read, batches))
    random_item = (time.perf_counter() - started) / (_RANDOM_BATCHES * _BATCH_SIZE)

    started = time.perf_counter()
    checksum += work.read_all()
    full_pass = time.perf_counter() - started

    memory = private_memory()
    grown = None if memory is None or memory_before is None else max(memory - memory_before, 0)
    return Figures(first_value, random_item, full_pass, grown), checksum
