"""Ray Data: record sets as datasets, read by tasks that carry paths and a range, never data."""

import functools
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from numpy.typing import NDArray
from ray.data.block import BlockMetadata

from laymap.formats import recordio
from laymap.formats.recordio import Images, Records

BLOCK_BYTES = 32 << 20
"""A task gives out its range in blocks of about this size, whatever the size of the range."""

_SAMPLED_RECORDS = 64
_ROW_OVERHEAD_BYTES = 16  # A position, and Arrow's offset.
_LABEL_VECTOR = pa.large_list(pa.float32())


def read(records: Any, *, label_vectors: bool = False, **options: Any) -> "ray.data.Dataset":
    """Make a dataset of an opened record set or image set, or of the paths of a record set.

    The columns are `position` and `data`, and for images `label`. Labels are lists if the first
    one is a vector or `label_vectors` is set. Other options go to `ray.data.read_datasource`.
    Every node must see the same files at the same paths.
    """
    opened = records if isinstance(records, Records | Images) else recordio.open(records)
    return ray.data.read_datasource(RecordDatasource(opened, label_vectors), **options)


class RecordDatasource(ray.data.Datasource):  # type: ignore[misc]
    """What `read` passes to Ray."""

    def __init__(self, records: Records | Images, label_vectors: bool = False) -> None:
        super().__init__()
        self._records = records
        self._schema = _schema_of(records, label_vectors)
        self._row_bytes = _mean_row_bytes(records)

    def estimate_inmemory_data_size(self) -> int:
        return len(self._records) * self._row_bytes

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, **_: Any
    ) -> list["ray.data.ReadTask"]:
        count = len(self._records)
        tasks = max(1, min(parallelism, count))
        return [
            self._task(count * task // tasks, count * (task + 1) // tasks, per_task_row_limit)
            for task in range(tasks)
        ]

    def _task(self, start: int, stop: int, row_limit: int | None) -> "ray.data.ReadTask":
        rows = stop - start if row_limit is None else min(stop - start, row_limit)
        metadata = BlockMetadata(
            num_rows=rows, size_bytes=rows * self._row_bytes, exec_stats=None, input_files=None
        )
        # Pickled here, so that the task itself opens the files and reports one that has changed.
        part = pickle.dumps(self._records[start : start + rows])
        blocks = functools.partial(_blocks, part, start, self._schema)
        return ray.data.ReadTask(blocks, metadata, self._schema)


def _schema_of(records: Records | Images, label_vectors: bool) -> pa.Schema:
    columns = {"position": pa.int64(), "data": pa.large_binary()}
    if isinstance(records, Images):
        if label_vectors or (len(records) and isinstance(records[0][1], np.ndarray)):
            columns["label"] = _LABEL_VECTOR
        else:
            columns["label"] = pa.int64() if records.is_face_set else pa.float32()
    return pa.schema(columns)


def _mean_row_bytes(records: Records | Images) -> int:
    """Estimated from evenly spaced records: a subset's files say nothing of its size."""
    sampled = min(len(records), _SAMPLED_RECORDS)
    samples = records.batch([len(records) * step // sampled for step in range(sampled)])
    total = sum(len(sample[0] if isinstance(sample, tuple) else sample) for sample in samples)
    return _ROW_OVERHEAD_BYTES + total // max(1, sampled)


def _blocks(part: bytes, first: int, schema: pa.Schema) -> Iterator[pa.Table]:
    records = pickle.loads(part)
    rows = max(1, BLOCK_BYTES // _mean_row_bytes(records))
    if not len(records):
        yield schema.empty_table()
    for start in range(0, len(records), rows):
        positions = np.arange(start, min(start + rows, len(records)))
        if isinstance(records, Images):
            bodies, labels = zip(*records.batch(positions), strict=True)
            offsets = np.cumsum([0, *map(len, bodies)], dtype=np.int64)
            columns = [_binary(np.concatenate(bodies), offsets), _labels(labels, schema)]
        else:
            columns = [_binary(*records.gather(positions))]
        yield pa.table([positions + first, *columns], schema=schema)


def _binary(data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def _labels(labels: tuple[Any, ...], schema: pa.Schema) -> pa.Array:
    kind = schema.field("label").type
    if kind == _LABEL_VECTOR:
        return pa.array([np.array(label, np.float32, ndmin=1) for label in labels], kind)
    if np.ndarray in set(map(type, labels)):
        raise ValueError("some labels are numbers and some are vectors; pass label_vectors=True")
    return pa.array(labels, kind)
