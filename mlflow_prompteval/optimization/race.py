"""Races challengers against the incumbent on paired cases. The tests here only select: no claim rests on them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched
from math import sqrt
from statistics import fmean

from mlflow_prompteval.core import Case

from .candidates import Candidate
from .scoreboard import Scoreboard

BLOCK_SIZE = 12
DROP_Z = -1.0
ACCEPT_Z = 1.7


@dataclass(eq=False)
class RaceEntry:
    candidate: Candidate
    changes: list[float] = field(default_factory=list)  # its score minus the incumbent's, for each case
    broke_critical_case: bool = False

    @property
    def gain(self) -> float:
        return fmean(self.changes) if self.changes else 0.0

    @property
    def z_score(self) -> float:
        """The sign-flip statistic, with one more unit of variance so that a single flip decides nothing."""
        return sum(self.changes) / sqrt(1 + sum(change * change for change in self.changes))

    @property
    def is_eliminated(self) -> bool:
        return self.broke_critical_case or self.z_score <= DROP_Z


async def run_race(
    scoreboard: Scoreboard, incumbent: Candidate, entries: Sequence[RaceEntry], cases: Sequence[Case]
) -> RaceEntry | None:
    """Add a block of cases at a time to `entries`, and return the winner, or None if the incumbent stands."""
    survivors = list(entries)
    for block in batched(cases, BLOCK_SIZE, strict=False):
        if not survivors or not await scoreboard.evaluate_candidates(
            [incumbent, *(entry.candidate for entry in survivors)], block
        ):
            break
        for entry in survivors:
            _record_block(scoreboard, incumbent, entry, block)
        survivors = sorted((entry for entry in survivors if not entry.is_eliminated), key=lambda entry: -entry.gain)
        if survivors and survivors[0].z_score >= ACCEPT_Z:
            break
    return survivors[0] if survivors and survivors[0].gain > 0 else None


def _record_block(scoreboard: Scoreboard, incumbent: Candidate, entry: RaceEntry, cases: Sequence[Case]) -> None:
    for case in cases:
        # A challenger's error counts against it, and the incumbent's error is no gain.
        if (before := scoreboard.get_score(incumbent, case)) is not None:
            entry.changes.append(change := (scoreboard.get_score(entry.candidate, case) or 0.0) - before)
            entry.broke_critical_case |= case.critical and change == -1
