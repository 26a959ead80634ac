"""The record engine: a sequence of records over any container. See docs/records.md."""

from laymap.records.combining import concat
from laymap.records.container import Container, Entries, Fields, FrameReader, Shard, ShardPaths
from laymap.records.framed import frame_runs, open_records
from laymap.records.kinds import ByteSet, LabelledSet
from laymap.records.opening import open_set
from laymap.records.paths import Paths
from laymap.records.recordset import Positions, RecordSet
from laymap.storage.prefetch import window

__all__ = [
    "ByteSet",
    "Container",
    "Entries",
    "Fields",
    "FrameReader",
    "LabelledSet",
    "Paths",
    "Positions",
    "RecordSet",
    "Shard",
    "ShardPaths",
    "concat",
    "frame_runs",
    "open_records",
    "open_set",
    "window",
]
