"""Standing waivers: which failed results each covers, and what became of it."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date
from typing import Any

import polars as pl

from pricing_dagster.core.errors import SettingsError, raise_all, suggestion
from pricing_dagster.stages.governance.settings import Waiver
from pricing_dagster.stages.governance.verdicts import NOT_COMPUTED
from pricing_dagster.store.records import StandingWaiver, WaiverState

_Row = Mapping[str, Any]  # of `gates`
_NO_SUBJECT = "The failure has no subject."


def check_gate_names(waivers: Sequence[Waiver], gates: Collection[str]) -> None:
    problems = (
        f"review.yaml: governance.waivers names {waiver.gate!r}, which is not a gate. {suggestion(waiver.gate, gates)}"
        for waiver in waivers
        if waiver.gate not in gates
    )
    raise_all(problems, SettingsError)


def with_waivers(gates: pl.DataFrame, waivers: Sequence[Waiver], valuation: date) -> pl.DataFrame:
    """`gates`, with the terms of the waiver that covers each failed result. Its verdict is still `fail`."""
    # Where a waiver has been renewed and the old line left in, the one that lasts longer is used.
    longest_first = sorted(waivers, key=lambda waiver: waiver.expires, reverse=True)
    in_force = [waiver for waiver in longest_first if valuation <= waiver.expires]
    terms = [next((_terms(waiver) for waiver in in_force if _covers(waiver, row)), None) for row in gates.to_dicts()]
    return gates.with_columns(waiver=pl.Series(terms, dtype=pl.String))


def waived_gates(gates: pl.DataFrame) -> dict[str, str]:
    """The failed gates that do not block, as waivers cover every failed result, each with those waivers' terms."""
    failed = gates.filter(verdict="fail").group_by("gate", maintain_order=True).agg("waiver")
    return {gate: " ".join(dict.fromkeys(terms)) for gate, terms in failed.rows() if None not in terms}


def waiver_states(waivers: Sequence[Waiver], gates: pl.DataFrame, valuation: date) -> list[StandingWaiver]:
    """Each waiver in order, with its `state` and, as `finding`, the same in words."""
    states: list[StandingWaiver] = []
    for waiver in waivers:
        state, finding = _state(waiver, gates, valuation)
        states.append(
            {
                "gate": waiver.gate,
                "subject": waiver.subject,
                "ceiling": waiver.ceiling,
                "expires": waiver.expires.isoformat(),
                "reason": waiver.reason,
                "state": state,
                "finding": finding,
            }
        )
    return states


def _terms(waiver: Waiver) -> str:
    subject = f" for {waiver.subject}" if waiver.subject else ""
    ceiling = "no ceiling" if waiver.ceiling is None else f"ceiling {waiver.ceiling:g}"
    return f"{waiver.reason} (standing waiver{subject}, {ceiling}, expires {waiver.expires})"


def _covers(waiver: Waiver, row: _Row) -> bool:
    return row["verdict"] == "fail" and row["gate"] == waiver.gate and _refusal(waiver, row) is None


def _refusal(waiver: Waiver, row: _Row) -> tuple[WaiverState, str] | None:
    """Why a waiver does not cover a failed result of its gate, if it does not.

    Gates' figures run in different directions. One is covered only from the gate's limit out to the ceiling, which
    leaves out both a worse departure and one on the other side.
    """
    figure = row["figure"]
    limit = row["threshold"]
    if row["finding"].startswith(NOT_COMPUTED):
        return "does not apply", "The gate could not be computed, which no standing waiver covers."
    if row["subject"] != waiver.subject:
        return "does not apply", f"The failure has the subject {row['subject']}." if row["subject"] else _NO_SUBJECT
    if figure is None:
        return None if waiver.ceiling is None else ("does not apply", "The failure has no figure to hold to a ceiling.")
    if limit is None:
        return "does not apply", "The gate gives no limit, so nothing says which way is worse."
    if waiver.ceiling is None:
        return "does not apply", f"The failure's figure is {figure:.4g}, so the waiver needs a ceiling."
    if min(limit, waiver.ceiling) <= figure <= max(limit, waiver.ceiling):
        return None
    return "exceeded", f"The figure is {figure:.4g}, outside what it covers: {limit:.4g} to {waiver.ceiling:g}."


def _state(waiver: Waiver, gates: pl.DataFrame, valuation: date) -> tuple[WaiverState, str]:
    if valuation > waiver.expires:
        return "expired", f"It expired on {waiver.expires}, before the valuation date."
    failed = gates.filter(gate=waiver.gate, verdict="fail").to_dicts()
    covered = [row["figure"] for row in failed if row["waiver"] == _terms(waiver)]
    if covered and waiver.ceiling is None:
        return "used", "It covers a failure that has no figure."
    if covered:
        return "used", f"It covers a figure of {' and '.join(f'{figure:.4g}' for figure in covered)}."
    # A failure of its own subject says most about it, and one that another waiver covers says nothing.
    uncovered = [row for row in failed if row["waiver"] is None]
    nearest = max(uncovered, key=lambda row: row["subject"] == waiver.subject, default=None)
    refusal = _refusal(waiver, nearest) if nearest else None
    return refusal or ("not needed", "Another waiver covers the failure." if failed else "The gate did not fail.")
