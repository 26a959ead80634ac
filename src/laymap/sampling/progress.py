"""Where a training loop stands, and how iterating, `set_epoch` and loading a state move it.

Frameworks make iterators before they name the epoch, drop them without drawing `StopIteration`, and
peek at a first batch. The rules here give each batch once under all of that, or else say why not.
"""

import warnings
from collections.abc import Callable
from typing import TypeAlias

import attrs


@attrs.define(eq=False)
class Cursor:
    """A point in an epoch. Each iteration moves its own."""

    epoch: int
    position: int = 0
    """How many draws all ranks together have made."""


StepsLeft: TypeAlias = Callable[[Cursor], int]


@attrs.define
class Progress:
    """The cursor of the iteration that drew last, and the point that a loaded state named."""

    cursor: Cursor = attrs.Factory(lambda: Cursor(0))
    resumed: Cursor | None = None
    """Where its epoch starts, until that epoch has surely ended."""
    generation: int = 0
    """Counts the jumps that a running iteration cannot follow."""

    def start_of(self, epoch: int) -> int:
        """The position at which an iteration of `epoch` starts."""
        return self.resumed.position if self.resumed and self.resumed.epoch == epoch else 0

    def load(self, point: Cursor) -> None:
        """Resume at `point`."""
        self.cursor, self.resumed = attrs.evolve(point), point
        self.generation += 1

    def set_epoch(self, epoch: int, steps_left: StepsLeft) -> None:
        """Go to the start of `epoch`."""
        if self.resumed and epoch < self.resumed.epoch:
            raise ValueError(
                f"set_epoch({epoch}) would repeat data, since the loaded state is in epoch "
                f"{self.resumed.epoch}; count epochs on from the sampler's `epoch`. Under Fabric, "
                "leave the loader out of setup_dataloaders. Under Lightning, a shorter loader that "
                "is cycled resumes only from a checkpoint at the end of an epoch"
            )
        if self.resumed and epoch > self.resumed.epoch:
            left = steps_left(self.cursor)
            due = self.cursor.epoch + (not left)
            if epoch > due:
                warnings.warn(
                    f"set_epoch({epoch}) leaves epoch {due} unfinished after a resume. Unless you "
                    "limit the batches on purpose, records are being skipped: resume a laymap "
                    "Loader from a checkpoint made at a step, with the same batch size and ranks",
                    stacklevel=3,
                )
            # A state with nothing left in its epoch really resumes at the top of the next.
            moves_on = epoch == due and not steps_left(self.resumed)
            self.resumed = Cursor(epoch) if moves_on else None
        self.generation += epoch != self.cursor.epoch
        self.cursor = Cursor(epoch, self.start_of(epoch))

    def begin(self, steps_left: StepsLeft) -> Cursor:
        """Give a new iteration its cursor."""
        last = self.cursor
        if last.position > self.start_of(last.epoch) and not steps_left(last):
            self.end(last, steps_left, exhausted=False)  # Its iterator is still held somewhere.
        if self.resumed and self.resumed.epoch < self.cursor.epoch:
            if steps_left(self.resumed):
                epoch = self.resumed.epoch
                warnings.warn(
                    f"the one batch left in resumed epoch {epoch} was drawn alone, which ended it. "
                    f"After a peek, call set_epoch({epoch}) to have that batch again; otherwise "
                    f"call set_epoch({epoch + 1})",
                    stacklevel=4,
                )
            self.resumed = None
        self.cursor = Cursor(self.cursor.epoch, self.start_of(self.cursor.epoch))
        return self.cursor

    def attach(self, cursor: Cursor, generation: int) -> None:
        """Follow a running iteration, even after a peek or a `set_epoch` of its own epoch."""
        if generation != self.generation:
            raise RuntimeError(
                f"this iterator began in epoch {cursor.epoch}, and the sampler has since been "
                f"moved to epoch {self.cursor.epoch} by set_epoch or load_state_dict; make a new "
                "one. A DataLoader's workers draw before Lightning names the epoch, so use "
                "laymap's Loader there"
            )
        self.cursor = cursor

    def end(self, cursor: Cursor, steps_left: StepsLeft, *, exhausted: bool) -> None:
        """Move on from a finished epoch; `exhausted` if its iterator raised `StopIteration`."""
        if self.resumed:
            # `set_epoch` may yet return to an epoch that gave nothing, or only what a peek takes.
            steps = steps_left(self.resumed)
            maybe_peeked = steps == 1 and self.resumed.position > 0 and not exhausted
            if steps and not maybe_peeked:
                self.resumed = None
        self.cursor = Cursor(cursor.epoch + 1)
