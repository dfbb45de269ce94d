"""The best split that a book allows: by time as far back as it goes, and by group before that."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, Mask, total_by
from pricing_dagster.core.columns import Tabular
from pricing_dagster.core.errors import DataError
from pricing_dagster.core.periods import DAY, month_start, months_between
from pricing_dagster.stages.folds.schemas import CV_FOLDS, FOLD_BLOCKS
from pricing_dagster.stages.folds.settings import Folds

PARTS = 4  # that the groups can be split into. A block is one part of one window.
_LEAST_FOLDS = 3  # to tune, to calibrate and to judge
# The share of groups in each part, by the number of folds that time cannot supply.
SHARES = {0: (1.0,), 1: (0.75, 0.25), 2: (0.6, 0.2, 0.2), 3: (0.5, 0.15, 0.15, 0.2)}
_CLAIM_SIZES = (0, 50_000, 250_000)  # the edges of the strata
_MOST_PERILS = 1_000
_LEAST_TRAINING = 0.05  # of the exposure that a fold validates on
_LEAST_MONTHS = 6  # for the calibration and holdout folds, which choose nothing
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over 0 to 1, so every run of groups is split in proportion


@dataclass(frozen=True)
class _Fold:
    split: Literal["out_of_time", "by_group"]
    train: list[int]
    valid: list[int]


def split_groups(largest_claim: Floats, peril: Ints, shares: tuple[float, ...], seed: int) -> Ints:
    """A part for each group, with each size and peril of claim dealt out in proportion."""
    stratum = np.searchsorted(_CLAIM_SIZES, largest_claim) * _MOST_PERILS + peril
    shuffled = np.random.default_rng(seed).permutation(len(stratum))
    order = shuffled[np.argsort(stratum[shuffled], kind="stable")]
    part = np.empty(len(order), dtype=np.int32)
    part[order] = np.searchsorted(np.cumsum(shares)[:-1], np.arange(len(order)) * _GOLDEN % 1, side="right")
    return part


def make_folds(
    experience: Tabular,
    used_claims: pl.DataFrame,
    periods: pl.DataFrame,
    time: str,
    settings: Folds,
    years_left_out: Sequence[int] = (),
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`cv_folds` and `fold_blocks`. No level can be learned from the `years_left_out`."""
    window = experience["window"].to_numpy()
    first_day = experience["from_date"].min()
    buffer = settings.ibnr_buffer_months if time == "dates" else 0
    by_time = []
    if isinstance(first_day, date):
        windows = periods.with_columns(counted=_counted(experience, periods, years_left_out))
        by_time = _walk_forward(windows, first_day, buffer, time, settings)
    lacking = max(0, _LEAST_FOLDS - len(by_time))
    early = list(range(by_time[0].valid[0] if by_time else periods.height))
    block = window * PARTS + _parts(experience, used_claims, window < len(early), SHARES[lacking], settings.seed)

    def blocks(windows: list[int], parts: range = range(PARTS)) -> list[int]:
        return [window * PARTS + part for window in windows for part in parts]

    folds = [_Fold("by_group", blocks(early, range(n)), blocks(early, range(n, n + 1))) for n in range(1, lacking + 1)]
    folds += [_Fold(fold.split, blocks(fold.train), blocks(fold.valid)) for fold in by_time]
    roles = ["tuning"] * (len(folds) - 2) + ["calibration", "holdout"]
    totals = {
        name: total_by(block, experience[name].to_numpy(), periods.height * PARTS)
        for name in ("exposure", "claim_count")
    }
    rows = [
        {"fold": number, "role": role, **_described(fold, totals, periods, first_day, buffer)}
        for number, (role, fold) in enumerate(zip(roles, folds, strict=True), 1)
    ]
    return CV_FOLDS.from_rows(rows), FOLD_BLOCKS.shaped(pl.DataFrame({"block": block}))


def _counted(experience: Tabular, periods: pl.DataFrame, years_left_out: Sequence[int]) -> Floats:
    """Each window's exposure in the other years."""
    if not years_left_out:
        return periods["exposure"].to_numpy()
    counts = ~experience["from_date"].dt.year().is_in(years_left_out).to_numpy()
    return total_by(experience["window"].to_numpy(), experience["exposure"].to_numpy() * counts, periods.height)


def _walk_forward(windows: pl.DataFrame, first_day: date, buffer: int, time: str, settings: Folds) -> list[_Fold]:
    """Folds that validate on the latest years, in windows, for as long as enough is left to train on.

    The holdout comes first, and is the same whatever years are left out.
    """
    folds: list[_Fold] = []
    for valid in reversed(windows.partition_by("period", maintain_order=True)):
        exposure = "counted" if folds else "exposure"
        if not valid[exposure].sum():
            continue
        train_end = month_start(valid["start_date"][0], -buffer)
        train = windows.filter(pl.col("end_date") <= train_end)
        least = settings.least_training_months if len(folds) >= 2 and time == "dates" else _LEAST_MONTHS
        is_thin = float(train[exposure].sum()) < _LEAST_TRAINING * float(valid["exposure"].sum())
        if len(folds) == settings.count or is_thin:
            break
        since = max(first_day, train.filter(pl.col(exposure) > 0)["start_date"][0])
        if months_between(since, train_end) < least:
            break
        folds.insert(0, _Fold("out_of_time", train["window"].to_list(), valid["window"].to_list()))
    return folds


def _parts(experience: Tabular, used_claims: pl.DataFrame, early: Mask, shares: tuple[float, ...], seed: int) -> Ints:
    """Only the early rows' own claims shape their split, so the holdout's cannot."""
    part = np.zeros(experience.height, dtype=np.int32)
    if len(shares) > 1:
        group = np.unique(experience["group"].to_numpy()[early], return_inverse=True)[1]
        part[early] = group  # for now, so that each claim can look up its group
        claims = used_claims.filter(early[used_claims["experience_row"].to_numpy()]).sort("claim_amount", "peril")
        claims = claims.with_columns(group=part[claims["experience_row"].to_numpy()]).unique("group", keep="last")
        largest = np.zeros(group.max() + 1)
        largest[claims["group"]] = claims["claim_amount"]
        peril = np.zeros(group.max() + 1, dtype=int)
        peril[claims["group"]] = claims["peril"].rank("dense")
        part[early] = split_groups(largest, peril, shares, seed)[group]
    return part


def _described(
    fold: _Fold, totals: dict[str, Floats], periods: pl.DataFrame, first_day: Any, buffer: int
) -> dict[str, Any]:
    row: dict[str, Any] = {"split": fold.split}
    for side, blocks in (("train", fold.train), ("valid", fold.valid)):
        used = [block for block in blocks if totals["exposure"][block]]
        if not used:
            raise DataError(
                "The book has too few policies or groups to split into folds. Check policies.id and policies.group."
            )
        first, last = (periods.row(block // PARTS, named=True) for block in (used[0], used[-1]))
        row |= {
            f"{side}_blocks": used,
            f"{side}_exposure": totals["exposure"][used].sum(),
            f"{side}_claims": totals["claim_count"][used].sum(),
        }
        if first_day:
            row |= {
                f"{side}_start": max(first["start_date"], first_day),
                f"{side}_end": min(last["end_date"] - DAY, last["valuation_date"]),
            }
    if fold.split == "out_of_time":
        gap = f"a {buffer}-month IBNR buffer" if buffer else "no IBNR buffer"
        validates = f"{row['valid_start']} to {row['valid_end']}"
        return row | {"note": f"Trains to {row['train_end']} and validates on {validates}, with {gap}."}
    why = (
        f"With too few years to walk forward, {row['train_start']} to {row['valid_end']} is"
        if first_day
        else "The book has no dates, so it is"
    )
    return row | {"note": f"{why} split by group, stratified by claim size and peril."}
