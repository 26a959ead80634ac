"""The count of records that `on_error="skip"` leaves out, and the point at which it stops."""

import attrs

from laymap.errors import LimitError
from laymap.integrations.torch.reading import Result

_LEAST_RECORDS = 100
"""Fewer than this may be mostly bad by chance."""


@attrs.define
class SkipTally:
    """One iteration's records, and those of them that failed."""

    records: int = 0
    failed: int = 0
    last_failure: str = ""

    def add(self, result: Result, *, whole_epoch: bool) -> None:
        """Count and log a batch's failures; `whole_epoch` if it completes all of an epoch."""
        self.records += result.size
        if result.failures:
            result.log_failures()
            self.failed += len(result.failures)
            self.last_failure = result.failures[-1]
        if 2 * self.failed > self.records and (whole_epoch or self.records >= _LEAST_RECORDS):
            raise LimitError(
                f"most records fail: {self.failed:,} of the {self.records:,} read in this epoch; "
                f"the last was {self.last_failure}"
            )
