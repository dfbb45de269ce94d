"""What a gate finds."""

from dataclasses import dataclass

import polars as pl

from pricing_dagster.store.records import Verdict

WORST_FIRST: tuple[Verdict, ...] = ("fail", "warn", "pass", "insufficient_data", "not_applicable")
NOT_COMPUTED = "The gate could not be computed"


@dataclass(frozen=True)
class Result:
    """A verdict, and the finding behind it in words. Only `fail` stops the release.

    `figure` is what was measured, `threshold` the limit on it, and `lower` and `upper` its 90% interval. A gate that
    looks at several features, perils or columns gives a result for each, and names it as the `subject`.
    """

    verdict: Verdict
    finding: str
    figure: float | None = None
    threshold: float | None = None
    subject: str | None = None
    lower: float | None = None
    upper: float | None = None


def not_computed(why: str, subject: str | None = None) -> Result:
    """A gate that could not be computed has not passed, and no standing waiver covers it."""
    return Result("fail", f"{NOT_COMPUTED} ({why}).", subject=subject)


def verdicts(gates: pl.DataFrame) -> dict[str, Verdict]:
    """Each gate's worst verdict over its subjects."""
    by_gate = gates.group_by("gate", maintain_order=True).agg("verdict")
    return {gate: min(found, key=WORST_FIRST.index) for gate, found in by_gate.rows()}
