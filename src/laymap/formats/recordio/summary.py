"""What `laymap info` says of a record set, from its index and a bounded number of headers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from laymap.formats.recordio.catalog import Catalog
from laymap.formats.recordio.faces import declared_counts, hidden_rows
from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.header import HEADER_BYTES, headers_in
from laymap.formats.recordio.index import KeyKind
from laymap.storage import Bytes

_SAMPLED_RECORDS = 20_000


def summarise(
    catalog: Catalog, offsets: Offsets, read_heads: Callable[[Offsets, int], tuple[Bytes, Offsets]]
) -> dict[str, Any]:
    """Describe the records at `offsets`; `read_heads` takes their positions."""
    indexed = [file.path for file in catalog.indexes if file]
    facts: dict[str, Any] = {
        "records": len(offsets),
        "files": len(catalog.paths),
        "stored_bytes": catalog.shards.size,
        "index": indexed[0]
        if len(indexed) == 1
        else f"{len(indexed):,} files"
        if indexed
        else "none",
        "keys": "strings" if catalog.index.key_kind == KeyKind.TEXT else "integers",
    }
    if not len(offsets):
        return facts
    positions = np.arange(0, len(offsets), -(-len(offsets) // _SAMPLED_RECORDS))
    heads, lengths = read_heads(positions, HEADER_BYTES + 4)
    if len(positions) < len(offsets):
        facts["records_sampled"] = len(positions)
    facts["payload_bytes"] = {**_extremes(lengths), "mean": float(lengths.mean())}
    headers, bodies = headers_in(heads, lengths)
    if bodies.min() < 0:
        return {**facts, "labels": "none: the payloads have no image header"}
    declared = declared_counts(catalog.paths[0])
    hidden = hidden_rows(catalog, declared is not None)
    if declared or len(hidden):
        facts["face_layout"] = "with meta records" if len(hidden) else "flat"
        facts["images"] = catalog.index.count - len(hidden)
        facts["meta_and_identity_records"] = len(hidden)
        facts["declared_classes"] = declared and declared[0]
        headers, heads = headers[bodies > 0], heads[bodies > 0]
    if len(headers):
        firsts = np.where(
            headers["flag"], heads[:, HEADER_BYTES:].view("<f4")[:, 0], headers["label"]
        )
        facts["labels_per_record"] = _extremes(np.maximum(headers["flag"], 1))
        facts["first_label"] = {**_extremes(firsts), "distinct": len(np.unique(firsts))}
    return facts


def _extremes(values: Any) -> dict[str, Any]:
    return {"min": values.min().item(), "max": values.max().item()}
