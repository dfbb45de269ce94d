"""A simulated motor book whose true frequencies and severities are known."""

from dataclasses import dataclass
from datetime import date
from importlib.resources import files
from pathlib import Path

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.periods import DAY, YEAR_DAYS, Quarter, month_start
from pricing_dagster.store.files import replacing

YEARS = 5
INFLATION = 0.05
LOSS_RATIO = 0.72  # true cost over premium, at the valuation date
# For each peril: the standard deviation of a claim's log cost, and the mean days until it is reported.
PERILS = {"damage": (0.75, 8), "glass": (0.35, 4), "injury": (1.15, 45)}
_DRAWN_TO = date(2026, 12, 31)
_REGIONS = ("Capital", "Coast", "East", "Highlands", "Midlands", "North", "South", "West")


@dataclass(frozen=True)
class DemoBook:
    """`truth` gives each term's frequency and severity by peril, at the valuation date's cost level."""

    policies: pl.DataFrame
    claims: pl.DataFrame
    truth: pl.DataFrame
    valuation_date: date


def simulate_book(terms: int, valuation: date, seed: int = 0, *, ageing: float = 0.0) -> DemoBook:
    """Five years of annual terms. With `ageing`, new customers get that many years older each year."""
    rng = np.random.default_rng(seed)
    policies = _terms(rng, terms, valuation, ageing)
    frequency, severity, tariff = _true_risk(policies)
    start, end = (policies[name].to_numpy() for name in ("start_date", "end_date"))
    days = (end - start).astype(int)
    cost = np.sum([frequency[peril] * severity[peril] for peril in PERILS], axis=0)
    annual = tariff * cost.sum() / tariff.sum() / LOSS_RATIO
    claims = []
    for peril, (spread, delay) in PERILS.items():
        term = np.repeat(np.arange(terms), rng.poisson(frequency[peril] * days / YEAR_DAYS))
        day = start[term] + rng.integers(0, days[term])
        level = (1 + INFLATION) ** ((day - np.datetime64(valuation)).astype(int) / YEAR_DAYS)
        amount = severity[peril][term] * level * rng.lognormal(-(spread**2) / 2, spread, len(term))
        reported = day + rng.exponential(delay, len(term)).astype(int)
        claims.append(
            pl.DataFrame(
                {
                    "policy_id": policies["policy_id"].gather(term),
                    "loss_date": day,
                    "reported_date": reported,
                    "peril": peril,
                    "incurred": amount.round(2),
                }
            )
        )
    truth = {
        f"{peril}_{name}": values[peril]
        for peril in PERILS
        for name, values in (("frequency", frequency), ("severity", severity))
    }
    return DemoBook(
        policies.with_columns(premium=(annual * days / 365).round(2)),
        pl.concat(claims)
        .filter(pl.col("reported_date") <= valuation)
        .sort("loss_date", "policy_id", "peril", "incurred"),
        policies.select("policy_id", "start_date").with_columns(**truth, pure_premium=cost),
        valuation,
    )


def _terms(rng: np.random.Generator, terms: int, valuation: date, ageing: float) -> pl.DataFrame:
    first = month_start(valuation + DAY, -12 * YEARS)
    # Customers join from years before the book begins, so that its mix is steady from the first day.
    customers = terms + 100
    joined = np.datetime64(valuation) - rng.integers(0, int(15 * YEAR_DAYS), customers)
    years_ago = (np.datetime64(valuation) - joined).astype(int) / YEAR_DAYS
    age = np.clip(18 + rng.gamma(2.6, 9, customers) + ageing * np.maximum(YEARS - years_ago, 0), 18, 84)
    power = np.clip(rng.lognormal(4.4, 0.3, customers), 40, 260).round()
    people = pl.DataFrame(
        {
            "joined": joined,
            "stays": rng.geometric(0.2, customers),
            "gender": rng.choice(["F", "M"], customers),
            "birth_date": joined - ((age * YEAR_DAYS).astype(int) + 1),
            "licence_date": joined - (rng.beta(5, 1.2, customers) * (age - 17.5) * YEAR_DAYS).astype(int),
            "power_kw": power,
            "weight_kg": (700 + 7 * power * rng.lognormal(0, 0.15, customers)).round(-1),
            "vehicle_value": (power * 190 * rng.lognormal(0, 0.35, customers)).round(-2),
            "fuel": rng.choice(["petrol", "diesel", "electric"], customers, p=[0.55, 0.35, 0.1]),
            "use": rng.choice(["social", "commuting", "business"], customers, p=[0.4, 0.48, 0.12]),
            "region": rng.choice(_REGIONS, customers, p=[0.18, 0.1, 0.12, 0.04, 0.16, 0.14, 0.16, 0.1]),
            "annual_km": np.where(rng.random(customers) < 0.08, np.nan, (rng.gamma(5, 2_600, customers)).round(-2)),
        }
    ).fill_nan(None)
    rows = people.with_row_index("customer").with_columns(renewal=pl.int_ranges("stays")).explode("renewal")
    rows = rows.with_columns(start_date=pl.col("joined").dt.offset_by(pl.format("{}y", "renewal")))
    rows = rows.filter(pl.col("start_date").is_between(first, valuation)).head(terms)
    leaves = (rows["renewal"] == rows["stays"] - 1) & pl.Series(rng.random(terms) < 0.3)
    cancelled = pl.col("start_date") + pl.duration(days=pl.lit(rng.integers(20, 340, terms)))
    return rows.select(
        pl.format("P{}", pl.col("customer").cast(pl.String).str.zfill(7)).alias("policy_id"),
        "start_date",
        pl.when(leaves)
        .then(cancelled)
        .otherwise(pl.col("joined").dt.offset_by(pl.format("{}y", pl.col("renewal") + 1)))
        .alias("end_date"),
        *people.columns[2:],
        registered=pl.col("start_date").dt.year() - pl.Series(rng.poisson(6.5, terms)),
    )


def _true_risk(policies: pl.DataFrame) -> tuple[dict[str, Floats], dict[str, Floats], Floats]:
    """True frequency and severity, and a tariff too cheap for the young and the capital and too dear for old cars."""

    def by(column: str, effects: dict[str, float]) -> Floats:
        return policies[column].replace_strict(effects, default=0.0).to_numpy()

    age, licence = (
        (policies["start_date"] - policies[name]).dt.total_days().to_numpy() / YEAR_DAYS
        for name in ("birth_date", "licence_date")
    )
    vehicle_age = (policies["start_date"].dt.year() - policies["registered"]).to_numpy() - 6.5
    young = np.exp(-(age - 18) / 8)
    old = np.maximum(age - 68, 0) / 20
    novice = np.exp(-licence / 4)
    sporty = np.log((policies["power_kw"] / policies["weight_kg"]).to_numpy() / 0.064)
    value = np.log(policies["vehicle_value"].to_numpy() / 15_000)
    distance = np.log(policies["annual_km"].fill_null(13_000).to_numpy() / 12_000 + 0.02)
    place = by(
        "region", {"Capital": 0.35, "Coast": -0.1, "Highlands": -0.3, "North": 0.12, "South": -0.05, "West": -0.15}
    )
    use = by("use", {"commuting": 0.1, "business": 0.3})
    driving = (
        0.9 * young + 0.4 * old + 0.35 * novice + 0.35 * distance + 0.45 * sporty + 1.2 * young * sporty + place + use
    )
    frequency = {
        "damage": 0.07 * np.exp(driving - 0.02 * vehicle_age),
        "glass": 0.05 * np.exp(0.6 * distance + use),
        "injury": 0.011 * np.exp(1.15 * driving),
    }
    severity = {
        "damage": 2_300 * np.exp(0.4 * value - 0.025 * vehicle_age + by("fuel", {"electric": 0.25}) + 0.2 * young),
        "glass": 420 * np.exp(0.3 * value - 0.03 * vehicle_age),
        "injury": 9_000 * np.exp(0.3 * young),
    }
    tariff = np.exp(
        0.6 * young
        + 0.3 * old
        + 0.3 * novice
        + 0.4 * distance
        + 0.5 * sporty
        + 0.25 * value
        + place
        + use
        + by("region", {"Capital": -0.2})
    )
    return frequency, severity, tariff


def write_project(folder: Path, book: DemoBook) -> None:
    book.policies.write_parquet(folder / "policies.parquet")
    book.claims.write_csv(folder / "claims.csv")
    book.truth.write_parquet(folder / "truth.parquet")
    templates = files("pricing_dagster.project") / "demo_files"
    for name in ("review.yaml", "transforms.py"):
        text = (
            (templates / f"{name}.txt").read_text(encoding="utf-8").replace("VALUATION_DATE", str(book.valuation_date))
        )
        (folder / name).write_text(text, encoding="utf-8")


def _moved_to(book: DemoBook, valuation: date) -> DemoBook:
    """The same draw at another date, so that the demo's findings are the same whenever it is run."""
    shift = month_start(valuation + DAY, -12 * YEARS) - month_start(book.valuation_date + DAY, -12 * YEARS)
    start = pl.col("start_date")
    policies = book.policies.with_columns(registered=pl.col("registered") + (start + shift).dt.year() - start.dt.year())
    policies, claims, truth = (
        rows.with_columns(pl.col(pl.Date) + shift) for rows in (policies, book.claims, book.truth)
    )
    return DemoBook(policies, claims, truth, valuation)


def make_demo(folder: Path, today: date, terms: int = 100_000) -> None:
    """Write the demo project. One that is already there is left as it is, edits and all."""
    if (folder / "truth.parquet").exists():
        return
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SettingsError(f"{folder} is in use, and the demo overwrites nothing. Name a new folder.")
    with replacing(folder) as draft:
        draft.mkdir()
        write_project(draft, _moved_to(simulate_book(terms, _DRAWN_TO), Quarter.last_completed(today).end))
