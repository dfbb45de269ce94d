"""How near the truth the review of an ordinary book comes."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from simulation.books import review_in_memory
from simulation.ordinary import write_book

TOLERANCE = 0.02


@dataclass(frozen=True)
class Outcome:
    error: float
    is_covered: bool
    failed: tuple


def outcome_of(frames, troubles):
    whole = frames["indication"].row(0, named=True)
    failed = frames["gates"].filter(verdict="fail")["gate"].unique(maintain_order=True)
    truth = troubles.true_change
    return Outcome(whole["change"] - truth, whole["lower"] <= truth <= whole["upper"], tuple(failed))


def reviewed(troubles, seed=None):
    with tempfile.TemporaryDirectory() as folder:
        return outcome_of(review_in_memory(write_book(Path(folder), troubles, seed)).frames, troubles)


def holds(outcome, gate):
    return gate in outcome.failed if gate else abs(outcome.error) <= TOLERANCE and not outcome.failed
