"""Running both sides in turn, each time in a fresh process."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import laymap
from laymap.bench import workloads
from laymap.errors import LaymapError
from laymap.formats.registry import Format, Function, function_of
from laymap.storage.memory import available_memory, private_memory
from laymap.storage.pagecache import evict

_BATCH_SIZE = 256
_RANDOM_BATCHES = 40


class Figures(NamedTuple):
    """One side's results. Times are in seconds."""

    first_value: float
    random_item: float
    full_pass: float
    private_bytes: float | None


class Side(NamedTuple):
    """The median, the least and the greatest of each figure over the rounds."""

    median: Figures
    least: Figures
    greatest: Figures


class Comparison(NamedTuple):
    """`in_memory` is None for data that would not fit."""

    path: str
    format: str
    size: int
    cache: str
    """Whether the files were in the page cache ("warm"), or evicted before each run ("cold")."""
    mapped: Side
    in_memory: Side | None


def compare(
    path: str,
    format: Format,
    options: Mapping[str, Any],
    rounds: int,
    progress: Callable[[int, int], object],
) -> list[Comparison]:
    """Measure both sides, which must read the same bytes: warm, and cold if Linux can evict."""
    with format.open(path, **options) as opened:  # Builds any index, as any first use does.
        extents = laymap.byte_map(opened)
    files = list(dict.fromkeys(extent.file for extent in extents))
    size = sum(os.path.getsize(file) for file in files if os.path.isfile(file))
    sides = [False] if 0 < available_memory() < 2 * size else [False, True]
    caches = ["cold", "warm"] if hasattr(os, "posix_fadvise") else ["warm"]
    # Cold runs come first, and the last of them leaves the files in the page cache.
    turns = [(cache, side) for cache in caches for _ in range(rounds) for side in sides]
    runs: dict[tuple[str, bool], list[Figures]] = {turn: [] for turn in turns}
    checksums = set()
    for number, (cache, side) in enumerate(turns):
        progress(number, len(turns))
        for file in files if cache == "cold" else ():
            evict(file)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                job = process.submit(_one_side, path, format.opener, options, side)
                figures, checksum = job.result()
            except BrokenExecutor as error:
                raise LaymapError(f"{path}: the measuring process died; out of memory?") from error
        runs[cache, side].append(figures)
        checksums.add(checksum)
    if len(checksums) > 1:
        raise LaymapError(f"{path}: the runs read different bytes; is the file changing?")
    found = {turn: _side_of(figures) for turn, figures in runs.items()}
    title = format.title or format.name
    return [
        Comparison(path, title, size, cache, found[cache, False], found.get((cache, True)))
        for cache in reversed(caches)
    ]


def _side_of(runs: list[Figures]) -> Side:
    def each(reduce: Callable[[Any], Any]) -> Figures:
        columns: list[Any] = [
            None if None in all_ else reduce(all_) for all_ in zip(*runs, strict=True)
        ]
        return Figures(*columns)

    return Side(each(statistics.median), each(min), each(max))


def _one_side(
    path: str, opener: Function, options: Mapping[str, Any], in_memory: bool
) -> tuple[Figures, int]:
    open_path = function_of(opener)  # Importing is no part of loading.
    chance = np.random.default_rng(0)
    memory_before, started = private_memory(), time.perf_counter()
    work = workloads.load(open_path, path, options, in_memory=in_memory)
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
