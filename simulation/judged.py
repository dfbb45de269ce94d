"""Books on which each kind of judgement is true, with every term's true cost."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from simulation.books import edit_settings, review_in_memory

FIRST_YEAR = 2021
YEARS = 5
SCALE = {0: 1.30, 1: 1.15, 2: 1.00, 3: 0.85, 4: 0.70}
AGE_CUTS = [25, 40, 70]
AGE_STEPS = np.array([1.8, 1.15, 0.9, 1.3])
SIZES = ["tiny", "small", "compact", "medium", "family", "large", "executive", "huge"]
ZONES = [f"z{number:02}" for number in range(18)]
GROUPS = {"town": ZONES[::3], "suburb": ZONES[1::3], "country": ZONES[2::3]}
LOSS_RATIO = 0.70
SETTINGS = {
    "name": "judged",
    "valuation_date": date(FIRST_YEAR + YEARS - 1, 12, 31),
    "policies": {
        "source": "policies.parquet",
        "id": "id",
        "start_date": "start",
        "end_date": "end",
        "premium": "premium",
    },
    "claims": {"source": "claims.parquet", "match": "id", "date": "day", "amount": "amount"},
    "features": {"numeric": ["ncd", "age", "km"], "categorical": ["zone", "size", "channel", "colour"]},
    "losses": {"development": {"final": "Simulated"}},
    "models": {"trials": 0},
    "rates": {"target_loss_ratio": LOSS_RATIO},
}


@dataclass(frozen=True)
class Truth:
    """What is true of a book, beyond its main effects. Each factor multiplies frequency."""

    online: float = 1.0
    online_share: tuple[float, float] = (0.4, 0.4)  # in the first year and in the last
    male: float = 1.0  # men drive further, so `km` stands in for sex
    large_online: float = 1.0
    by_year: tuple[float, ...] = (1.0,) * YEARS
    young_in_first_years: float = 1.0
    tariff_error: float = 0.0  # the standard deviation of today's zone relativities about the true ones


@dataclass(frozen=True)
class JudgedBook:
    """`policies.cost` is a year's true cost from now on, and `fair_cost` the same at the book's mix of the sexes."""

    policies: pl.DataFrame
    claims: pl.DataFrame

    @property
    def latest(self) -> pl.DataFrame:
        return self.policies.filter(pl.col("start").dt.year() == FIRST_YEAR + YEARS - 1)

    def write(self, folder: Path, changes: dict | None = None) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        self.policies.write_parquet(folder / "policies.parquet")
        self.claims.write_parquet(folder / "claims.parquet")
        (folder / "review.yaml").write_text(yaml.safe_dump(SETTINGS))
        edit_settings(folder, changes or {})
        return folder

    def reviewed(self, folder: Path, changes: dict | None = None, until: str = "choose_action"):
        skip = ("trace_frontier", "draw_exhibits", "judge_tables") if until != "draw_exhibits" else ()
        return review_in_memory(self.write(folder, changes), until, skip)

    def error(self, draft, against: str = "cost", *, levelled: bool = True) -> float:
        """The root mean square of ln(price / true cost) on the latest year, with or without the error in the level."""
        prices = draft.table.models("release").predict(self.latest)["pure_premium"].to_numpy()
        error = np.log(prices / self.latest[against].to_numpy())
        return float(error.std() if levelled else np.sqrt(np.mean(error**2)))


def simulate(terms: int, seed: int, truth: Truth = Truth()) -> JudgedBook:
    rng = np.random.default_rng(seed)
    year = rng.integers(0, YEARS, terms)
    is_male = rng.random(terms) < 0.5
    is_online = rng.random(terms) < np.interp(year, [0, YEARS - 1], truth.online_share)
    ncd = rng.integers(0, len(SCALE), terms)
    age = rng.integers(18, 85, terms)
    km = (1000 * rng.gamma(6, np.where(is_male, 2.6, 1.4))).round()
    zone = rng.integers(0, len(ZONES), terms)
    size = rng.integers(0, len(SIZES), terms)
    zone_effect = np.array([1.3, 1.0, 0.75])[zone % 3]
    rated = np.array(list(SCALE.values()))[ncd] * AGE_STEPS[np.searchsorted(AGE_CUTS, age, side="right")]
    rated = rated * zone_effect * np.exp(0.07 * size) * (km / 12_000) ** 0.2 * np.where(is_online, truth.online, 1)
    rated *= truth.large_online ** ((is_online - 0.4) * np.where(size >= len(SIZES) / 2, 1, -1))
    fair = 0.1 * rated * (1 + truth.male) / 2
    frequency = 0.1 * rated * np.where(is_male, truth.male, 1)
    then = np.array(truth.by_year)[year] * np.where((year < 2) & (age < 25), truth.young_in_first_years, 1)
    term = np.repeat(np.arange(terms), rng.poisson(frequency * then))
    start = np.array([np.datetime64(date(FIRST_YEAR + each, 1, 1)) for each in range(YEARS + 1)])
    mispricing = np.exp(rng.normal(0, truth.tariff_error, len(ZONES)))[zone]
    policies = pl.DataFrame(
        {
            "id": np.arange(terms),
            "start": start[year],
            "end": start[year + 1],
            "ncd": ncd,
            "age": age,
            "km": km,
            "zone": np.array(ZONES)[zone],
            "size": np.array(SIZES)[size],
            "channel": np.where(is_online, "online", "broker"),
            "colour": rng.choice(["red", "blue", "grey"], terms),
            "sex": np.where(is_male, "M", "F"),
            "premium": (2000 * fair * mispricing / LOSS_RATIO).round(2),
            "cost": 2000 * frequency,
            "fair_cost": 2000 * fair,
        }
    )
    claims = {"id": term, "day": start[year[term]] + rng.integers(0, 365, len(term))}
    return JudgedBook(policies, pl.DataFrame(claims | {"amount": rng.gamma(2, 1000, len(term)).round(2) + 0.01}))
