"""The Ray source, against Ray making blocks of the same size from nothing, and against Parquet."""

import dataclasses
import json
import logging
from pathlib import Path

import numpy as np

from benchmarks.harness import OURS, Row, interleave
from benchmarks.training import loopback
from benchmarks.training.inputs import record_set, scaled
from laymap.formats import recordio

COUNT_BY_SIZE = {100: 4_000_000, 4096: 100_000}
BLOCKS = 16
LIMIT = "Ray filling as many bytes with a constant"
PARQUET = "ray.data.read_parquet, uncompressed"


def measure(path):
    import pyarrow.parquet
    import ray

    from laymap.integrations.ray import RecordDatasource, read

    records = recordio.open(path)
    size = round(path.stat().st_size / len(records))
    folder = path.with_suffix(".parquet")
    folder.mkdir(exist_ok=True)
    for number, task in enumerate(RecordDatasource(records).get_read_tasks(BLOCKS)):
        table = pyarrow.concat_tables(task())
        options = {"compression": None, "use_dictionary": False}
        pyarrow.parquet.write_table(table, folder / f"{number}.parquet", **options)

    def fill(batch):
        data = pyarrow.py_buffer(np.ones(len(batch["id"]) * size, np.uint8))
        column = pyarrow.Array.from_buffers(pyarrow.binary(size), len(batch["id"]), [None, data])
        return pyarrow.table({"data": column})

    def limit():
        numbers = ray.data.range(len(records), override_num_blocks=BLOCKS)
        return numbers.map_batches(fill, batch_size=None).materialize().count()

    sides = {
        OURS: lambda: read(records, override_num_blocks=BLOCKS).materialize().count(),
        PARQUET: lambda: ray.data.read_parquet(str(folder)).materialize().count(),
        LIMIT: limit,
    }
    work = f"Ray: {len(records):,} records of {size:,} B into the object store"
    timings = interleave(work, sides, rounds=5, units=len(records), digest=int)
    return [timings.row(LIMIT), timings.row(PARQUET)]


def main(paths):
    """Runs inside the namespace."""
    import ray

    ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", logging_level="error")
    logging.disable(logging.INFO)
    rows = [dataclasses.asdict(row) for path in paths for row in measure(Path(path))]
    ray.shutdown()
    print(json.dumps(rows))


def run(scratch):
    if not loopback.available():
        yield Row("Ray source", note="not measured: no network namespace can be made here")
        return
    paths = [record_set(scratch, scaled(count), size) for size, count in COUNT_BY_SIZE.items()]
    code = f"import sys, {__name__}; {__name__}.main(sys.argv[1:])"
    for row in json.loads(loopback.python("-c", code, *paths).splitlines()[-1]):
        yield Row(**row)
