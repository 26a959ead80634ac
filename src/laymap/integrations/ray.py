"""Ray Data: record sets as datasets, read by tasks that carry paths and a range, never data."""

import functools
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from numpy.typing import NDArray
from ray.data.block import BlockAccessor, BlockMetadata

import laymap
from laymap.layout import block_slices
from laymap.records import ByteSet, LabelledSet, RecordSet

BLOCK_BYTES = 32 << 20
"""A task gives out its range in blocks of about this size, whatever the size of the range."""

_SAMPLED_RECORDS = 64
_ROW_OVERHEAD_BYTES = 16  # A position, and Arrow's offset.
_LABEL_VECTOR = pa.large_list(pa.float32())


def read(records: Any, *, label_vectors: bool = False, **options: Any) -> "ray.data.Dataset":
    """Make a Ray dataset of any record set. Every node must see the same files at the same paths.

    Args:
        records: An opened record set, or paths for `laymap.open`.
        label_vectors: Give image labels as lists, as is done anyway if the first is a vector.
        **options: For `ray.data.read_datasource`.

    Returns:
        A dataset with the column `position`, and `data` for the item or an image's body. Images
        add `label`. Items that are dicts give a column for each field instead of `data`.

    Raises:
        TypeError: The paths are not those of a record set.
    """
    opened = records if isinstance(records, RecordSet) else laymap.open(records)
    if not isinstance(opened, RecordSet):
        raise TypeError(f"expected a record set, found {opened!r}")
    return ray.data.read_datasource(RecordDatasource(opened, label_vectors), **options)


class RecordDatasource(ray.data.Datasource):  # type: ignore[misc]
    """What `read` passes to Ray."""

    def __init__(self, records: RecordSet[Any], label_vectors: bool = False) -> None:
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


def _schema_of(records: RecordSet[Any], label_vectors: bool) -> "pa.Schema | None":
    """None if only the items can tell."""
    columns = {"position": pa.int64(), "data": pa.large_binary()}
    if isinstance(records, LabelledSet):
        first = records[0][1] if len(records) else 0.0
        if label_vectors or isinstance(first, np.ndarray):
            columns["label"] = _LABEL_VECTOR
        else:
            columns["label"] = pa.int64() if isinstance(first, int) else pa.float32()
    return pa.schema(columns) if isinstance(records, ByteSet | LabelledSet) else None


def _mean_row_bytes(records: RecordSet[Any]) -> int:
    """Estimated from a sample: a subset's files say nothing of its size."""
    count = min(len(records), _SAMPLED_RECORDS)
    sizes = records.select(np.random.default_rng(0).choice(len(records), count, False)).sizes
    return _ROW_OVERHEAD_BYTES + int(sizes.sum()) // max(1, len(sizes))


def _blocks(part: bytes, first: int, schema: "pa.Schema | None") -> Iterator[pa.Table]:
    records = pickle.loads(part)
    if not len(records):
        yield (schema or pa.schema({"position": pa.int64()})).empty_table()
    for run in block_slices(len(records), BLOCK_BYTES // _mean_row_bytes(records)):
        positions = np.arange(run.start, run.stop)
        if schema is None:
            yield _table_of(positions + first, records.batch(positions))
        elif isinstance(records, LabelledSet):
            bodies, labels = zip(*records.batch(positions), strict=True)
            offsets = np.cumsum([0, *map(len, bodies)], dtype=np.int64)
            columns = [_binary(np.concatenate(bodies), offsets), _labels(labels, schema)]
            yield pa.table([positions + first, *columns], schema=schema)
        else:
            yield pa.table([positions + first, _binary(*records.gather(positions))], schema=schema)


def _table_of(positions: NDArray[np.int64], items: Any) -> pa.Table:
    """Ray's own builder chooses the columns' types, with its tensor type for arrays."""
    rows = [item if isinstance(item, dict) else {"data": item} for item in items]
    names = dict.fromkeys(name for row in rows for name in row)
    if "position" in names:
        raise ValueError("the items have a field named position; rename it with `records.map`")
    columns = {name: [_cell(row.get(name)) for row in rows] for name in names}
    return BlockAccessor.batch_to_arrow_block({"position": positions, **columns})


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_cell, value))
    if not isinstance(value, np.ndarray):
        return value
    return value.tobytes() if value.dtype == np.uint8 and value.ndim == 1 else laymap.native(value)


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
