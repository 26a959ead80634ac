"""What `laymap info` adds for RecordIO: its index, and a bounded number of image headers."""

from typing import Any

import numpy as np

from laymap.formats.recordio.container import index_files
from laymap.formats.recordio.faces import declared_counts, hidden_rows
from laymap.formats.recordio.heads import Heads
from laymap.records import RecordSet
from laymap.records.inspection import extremes, sample_of
from laymap.records.selection import all_rows


def describe_records(records: RecordSet[Any]) -> dict[str, Any]:
    """Describe an opened set of payloads or images."""
    heads = Heads.of(records)
    indexes = index_files(heads.catalog)
    several = f"{len(indexes):,} files" if indexes else "none"
    facts: dict[str, Any] = {"index": indexes[0].path if len(indexes) == 1 else several}
    if not len(records):
        return facts
    headers, bodies, vectors = heads.read(all_rows(sample_of(records)._selection), 1)
    if bodies.min() < 0:
        return {**facts, "labels": "none: the payloads have no image header"}
    declared = declared_counts(records.paths[0])
    hidden = hidden_rows(heads, declared is not None)
    if declared or len(hidden):
        facts["face_layout"] = "with meta records" if len(hidden) else "flat"
        facts["images"] = heads.catalog.index.count - len(hidden)
        facts["meta_and_identity_records"] = len(hidden)
        facts["declared_classes"] = declared and declared[0]
        headers, vectors = headers[bodies > 0], vectors[bodies > 0]
    if len(headers):
        firsts = np.where(headers["flag"], vectors[:, 0], headers["label"])
        facts["labels_per_record"] = extremes(np.maximum(headers["flag"], 1))
        facts["first_label"] = {**extremes(firsts), "distinct": len(np.unique(firsts))}
    return facts
