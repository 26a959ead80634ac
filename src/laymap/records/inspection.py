"""What `laymap info` and `laymap check` say of any record set."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, LimitError
from laymap.storage.progress import report

if TYPE_CHECKING:
    from laymap.records.recordset import RecordSet

MAX_LISTED = 100
"""Damaged places that are listed; the rest are counted."""

_SAMPLED_RECORDS = 20_000


def sample_of(records: "RecordSet[Any]") -> "RecordSet[Any]":
    """A bounded number of records, one at random from each of equal runs.

    An even stride would see only one kind of record where kinds take turns, as in a tar shard.
    """
    if len(records) <= _SAMPLED_RECORDS:
        return records
    bounds = np.arange(_SAMPLED_RECORDS + 1) * len(records) // _SAMPLED_RECORDS
    return records.select(np.random.default_rng(0).integers(bounds[:-1], bounds[1:]))


def summarise(records: "RecordSet[Any]") -> dict[str, Any]:
    """The facts that every set has."""
    facts: dict[str, Any] = {
        "records": len(records),
        "files": len(records.paths),
        "stored_bytes": records.stored_bytes,
    }
    if len(sizes := sample_of(records).sizes):
        if len(sizes) < len(records):
            facts["records_sampled"] = len(sizes)
        facts["payload_bytes"] = {**extremes(sizes), "mean": float(sizes.mean())}
    return facts


def extremes(values: NDArray[Any]) -> dict[str, Any]:
    """The least and the greatest of some values."""
    return {"min": values.min().item(), "max": values.max().item()}


def unreadable_records(
    records: "RecordSet[Any]", runs: Iterable[NDArray[np.int64]]
) -> Iterator[FormatError]:
    """Read every record, in runs, and give the error of each one that fails."""
    failures = 0
    for run in runs:
        report("Checking", int(run[0]), len(records), "records")
        try:
            records.batch(run)
        except (FormatError, LimitError):
            for position in run.tolist():
                try:
                    records[position]
                except (FormatError, LimitError) as error:
                    if (failures := failures + 1) <= MAX_LISTED:
                        yield error if isinstance(error, FormatError) else FormatError(str(error))
    if failures > MAX_LISTED:
        yield FormatError(f"{failures - MAX_LISTED:,} more records cannot be read")


def repeated_keys(keys: Any) -> Iterator[tuple[int, str]]:
    """If some records share a key: the place of one of them, and the problem in words."""
    keys = np.asarray(keys)
    distinct, counts = np.unique(keys, return_counts=True)
    if repeated := distinct[counts > 1].tolist():
        problem = f"the index repeats {len(repeated):,} keys, such as {repeated[0]!r}"
        yield int((keys == repeated[0]).argmax()), f"{problem}; by_key gives only the last of each"
