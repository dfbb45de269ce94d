"""A book by row and summed to cells, and the review that each gets."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import yaml

from simulation.books import review_in_memory
from simulation.ordinary import FINAL, TARGET
from simulation.segments import CARS, IS_YOUNG, Kind, injuries, simulate

c = pl.col
KEYS = ("band", "zone", "dear")
SETTINGS = {
    "name": "cells",
    "policies": {"source": "policies.parquet", "id": "id", "year": "year", "exposure": "exposure", "premium": "premium"}
    | {"several_risks_a_row": True},
    "claims": {"per_policy": {"all": {"count": "claims", "amount": "cost"}}},
    "features": {"categorical": list(KEYS)},
    "losses": {"development": FINAL},
    "models": {"trials": 0},
    "rates": {"target_loss_ratio": TARGET},
}
INFLATION = 1.05
TRUE_CHANGE = INFLATION**1.75 - 1  # from mid-2025 to the priced date
LARGE_LOSSES = {
    "none": (),
    "1 in 500, of 40,000": (injuries(0.002, 40_000),),
    "1 in 330, of 120,000": (injuries(0.003, 120_000),),
    "1 in 1,000, of 500,000": (injuries(0.001, 500_000),),
    "1 in 100, of 60,000": (injuries(0.01, 60_000),),
}


def by_row(seed, *more):
    policies, claims = simulate(Kind((CARS, *more), IS_YOUNG, 80_000), seed)
    totals = claims.group_by("id").agg(claims=pl.len(), cost=c("cost").sum())
    rows = policies.join(totals, on="id", how="left").fill_null(0)
    return rows.with_columns(band=(c("age") // 12).clip(1, 5), dear=c("value") > 20_000)


def by_cell(rows):
    cells = rows.group_by("year", *KEYS).agg(c("exposure", "premium", "claims", "cost").sum()).sort("year", *KEYS)
    return cells.with_columns(id=pl.concat_str(*KEYS, separator="-"))


def coarsely(rows):
    return by_cell(rows.with_columns(band=c("age") > 30, dear=True))


def reviewed(folder, rows, until="judge_gates"):
    folder.mkdir(parents=True, exist_ok=True)
    rows.write_parquet(folder / "policies.parquet")
    (folder / "review.yaml").write_text(yaml.safe_dump(SETTINGS), encoding="utf-8")
    return review_in_memory(folder, until).frames


@dataclass(frozen=True)
class Outcome:
    change: float
    width: float
    is_blocked: bool


def outcome(large_losses, seed, summed=None):
    rows = by_row(seed, *LARGE_LOSSES[large_losses]).with_columns(c("cost") * INFLATION ** (c("year") - 2025))
    with tempfile.TemporaryDirectory() as folder:
        frames = reviewed(Path(folder), summed(rows) if summed else rows)
    change, lower, upper = frames["indication"].select("change", "lower", "upper").row(0)
    return Outcome(change, upper - lower, "fail" in frames["gates"]["verdict"])
