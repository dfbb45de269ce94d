"""What was found in the premium, and how much of the latest year's it puts in doubt."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.arrays import Floats, Mask
from pricing_dagster.ingest.settings import Policies
from pricing_dagster.rates.like_risks import ODD_RATIO, Questioned
from pricing_dagster.rates.rate_level import RateLevel

Check = dict[str, Any]
_EXAMPLES = 5
_MEANINGS = {
    "written": "that of each row's own term",
    "annual": "a whole year's, whatever the row's length",
    "earned": "already earned at the valuation date",
}


def _rows(source_rows: pl.Series, chosen: Mask, stake: Floats) -> str:
    """How many, and those that matter most."""
    rows = np.flatnonzero(chosen)
    examples = ", ".join(map(str, source_rows.gather(rows[np.argsort(-stake[rows], kind="stable")[:_EXAMPLES]])))
    return f"{len(rows):,} rows of policies, such as row {examples}" if len(rows) > 1 else f"row {examples} of policies"


def of_the_file(
    premium: Questioned, latest: Floats, source_rows: pl.Series, policies: Policies, as_charged: bool
) -> Iterator[Check]:
    """`latest` is each term's exposure in the latest year. Premiums too high and too low do not offset."""
    total = np.where(premium.is_odd, premium.like, premium.reread) @ latest
    if premium.reading != policies.premium_is:
        gap = np.abs(premium.as_read - premium.reread)
        rows = _rows(source_rows, gap > 0.01 * np.abs(premium.reread), gap * latest)
        yield {
            "check": "reading",
            "effect": gap @ latest / total,
            "finding": f"policies.premium_is says {policies.premium_is}, but against like risks the premium looks like "
            f"{_MEANINGS[premium.reading]}, which changes {rows}. It is read so here. If that is right, set "
            f"policies.premium_is: {premium.reading}.",
        }
    if premium.is_odd.any():
        gap = np.abs(premium.reread - premium.like) * premium.is_odd
        fate = "It is taken as charged." if as_charged else "Like risks' premium is used in its place."
        yield {
            "check": "odd_premium",
            "effect": gap @ latest / total,
            "finding": f"policies.premium is nil, negative, or over {ODD_RATIO:.0f} times from like risks' on "
            f"{_rows(source_rows, premium.is_odd, gap * latest)}. {fate}",
        }


def of_the_level(level: RateLevel, used: float, declared: float, policies: Policies, has_changes: bool) -> Check:
    """`used` and `declared` are factors from the latest year's premium to today's rates."""
    check: Check = {"check": "rate_level", "on_level_factor": used, "standard_error": level.today_error}
    if policies.time == "year":
        # A year's total cannot show when in it rates moved, and so not where they stand today.
        move = float(np.expm1(np.diff(level.fitted)[-1:].sum()))
        beyond = ", beyond the declared changes" * has_changes
        reading = "policy" if policies.by_policy_year else "accident"
        finding = f"Net of mix, premium moved {move:+.1%} in the latest {reading} year (policies.year_is){beyond}."
        finding += " Years alone cannot show where that leaves today's rates." * bool(move)
        return check | {"effect": move, "finding": finding if len(level.fitted) > 1 else "One year shows no change."}
    finding = f"Net of mix, the policy file puts today's rates {used - 1:+.1%} from the latest year's average"
    if not has_changes:
        return check | {"effect": 0.0, "finding": f"{finding}."}
    finding += f", and the declared changes put them {declared - 1:+.1%} from it."
    return check | {"effect": used / declared - 1, "finding": finding}


def of_the_tariff(tariff: float, charged: float, error: float) -> Check:
    gap = tariff / charged - 1
    finding = (
        f"rates.current_tariff prices the latest year's book {gap:+.1%} from the premium charged, at today's rates."
    )
    return {"check": "current_tariff", "effect": gap, "standard_error": error, "finding": finding}
