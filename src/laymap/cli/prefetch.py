"""`laymap prefetch`"""

import time

import laymap
from laymap.cli.display import print_facts, print_json, progress
from laymap.cli.options import (
    AsJson,
    AsRecords,
    FormatName,
    LayoutName,
    OpenerOptions,
    PathsArgument,
    inputs_of,
    target_of,
)
from laymap.storage.prefetch import ranges_of, size_of


def prefetch(
    paths: PathsArgument,
    options: OpenerOptions = None,
    format: FormatName = None,
    layout: LayoutName = None,
    as_records: AsRecords = False,
    as_json: AsJson = False,
) -> None:
    """Bring a model or a dataset into the page cache.

    Of one that is larger than memory, only as much as fits is fetched.
    """
    path = paths[0] if len(paths) == 1 else paths
    fetched, started = 0, time.perf_counter()
    with progress("Prefetching") as advance:
        opened = [
            target_of(each, options, format, layout, as_records).open()
            for each in inputs_of(paths, format, layout)
        ]

        def note(done: int, total: int) -> None:
            nonlocal fetched
            fetched = max(fetched, done)
            advance(done, total)

        laymap.prefetch(opened, progress=note)
        size = size_of(ranges_of(opened))
    seconds = round(time.perf_counter() - started, 3)
    facts = {"path": path, "bytes": size, "bytes_in_cache": fetched, "seconds": seconds}
    (print_json if as_json else print_facts)(facts)
