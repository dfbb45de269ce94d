"""Books in which some risks cost more than their ordinary claims show."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
import yaml
from scipy.special import ndtri

from simulation.ordinary import FINAL, TARGET

c = pl.col
CAR_FREQUENCY = 0.11 * (0.8 + 0.1 * c("zone")) * (0.9 + 1.2 * ((18 - c("age")) / 9).exp())
CAR_SEVERITY = 2_000 * (c("value") / 16_000) ** 0.4
IS_YOUNG = c("age") < 27


@dataclass(frozen=True)
class Claims:
    """One stream of claims. A peril's large losses are a second stream."""

    frequency: pl.Expr
    mean: pl.Expr
    spread: float = 0.85
    peril: str = "all"


CARS = Claims(CAR_FREQUENCY, CAR_SEVERITY)


def injuries(chance, mean=120_000):
    return Claims(CAR_FREQUENCY * chance, mean + 0 * c("age"), 0.6)


def either(rule, then, otherwise):
    return pl.when(rule).then(then).otherwise(otherwise)


@dataclass(frozen=True)
class Kind:
    streams: tuple[Claims, ...]
    segment: pl.Expr
    terms: int = 200_000
    value: Callable = lambda rng, size: rng.lognormal(9.7, 0.45, size).round(-1)


def _buildings(rng, size):
    return np.minimum(rng.lognormal(12.8, 1.2, size), 4e7).round(-3)


KINDS = {
    "the young have more large losses": Kind((CARS, injuries(either(IS_YOUNG, 0.016, 0.002))), IS_YOUNG),
    "one zone has more": Kind((CARS, injuries(either(c("zone") == 1, 0.012, 0.002))), c("zone") == 1),
    "one zone has none": Kind((CARS, injuries(either(c("zone") == 4, 0.0, 0.005))), c("zone") == 4),
    "one zone's are larger": Kind((CARS, injuries(0.004, either(c("zone") == 0, 400_000, 70_000))), c("zone") == 0),
    "cheap cars have more": Kind((CARS, injuries(0.003 * (c("value") / 16_000) ** -1.5)), c("value") < 9_000),
    "large losses fall at random": Kind((CARS, injuries(0.003)), IS_YOUNG),
    "claims are a share of the sum insured": Kind(
        (Claims(0.05 + 0.01 * c("zone"), 0.02 * c("value"), 1.1),), c("value") > 5e6, 100_000, _buildings
    ),
    "large buildings also burn down": Kind(
        (Claims(pl.lit(0.12), 8 * c("value") ** 0.5), Claims(pl.lit(0.0015), 0.3 * c("value"), 0.4)),
        c("value") > 1.5e6,
        value=_buildings,
    ),
    "the benefit is the sum insured": Kind(
        (Claims(0.004 * ((c("age") - 40) / 20).exp(), c("value"), 0.0),), c("value") > 2e6, value=_buildings
    ),
    "an optional cover with 15 claims": Kind(
        (CARS, Claims(0.005 * c("extra"), pl.lit(70_000), 0.5, "flood")), c("extra") == 1, 100_000
    ),
    "30 thefts, all of dear cars": Kind(
        (CARS, Claims(0.004 * (c("value") > 30_000), pl.lit(50_000), 0.2, "theft")), c("value") > 30_000, 100_000
    ),
}


def _draw(stream, risks, rng, steady):
    """A steady stream falls at even steps through each year's risks, with costs spread evenly among like claims."""
    rows = risks.with_columns(frequency=stream.frequency, mean=stream.mean)
    rows = rows.sort("year", "zone", "extra", IS_YOUNG, "value")
    frequency = rows["frequency"].to_numpy()
    count = np.diff(np.floor(0.5 + np.r_[0, frequency.cumsum()])).astype(int) if steady else rng.poisson(frequency)
    rows = rows[np.repeat(np.arange(rows.height), count)].sort("mean", maintain_order=True)
    chance = (np.arange(1, rows.height + 1) * 2**0.5) % 1 if steady else rng.random(rows.height)
    size = np.exp(stream.spread * ndtri(chance) - stream.spread**2 / 2)
    return rows.select("id", peril=pl.lit(stream.peril), cost=(c("mean") * size).round(2))


def simulate(kind, seed=None):
    """Five years of policies whose premium is exactly right, and their claims. Without a seed they are steady."""
    rng = np.random.default_rng(seed or 0)
    columns = {
        "id": np.arange(kind.terms),
        "year": 2021 + np.arange(kind.terms) % 5,
        "age": np.minimum(18 + rng.gamma(3.5, 8, kind.terms), 85).astype(int),
        "zone": rng.integers(0, 5, kind.terms),
        "extra": (rng.random(kind.terms) < 0.03).astype(int),
        "value": kind.value(rng, kind.terms),
    }
    risks = pl.DataFrame(columns).with_columns(true_cost=sum(s.frequency * s.mean for s in kind.streams))
    claims = pl.concat(_draw(stream, risks, rng, seed is None) for stream in kind.streams)
    return risks.with_columns(premium=(c("true_cost") / TARGET).round(2), exposure=1.0), claims


def write_book(folder, policies, claims, **sections):
    folder.mkdir(parents=True, exist_ok=True)
    policies.write_parquet(folder / "policies.parquet")
    claims.with_row_index("claim").write_parquet(folder / "claims.parquet")
    mapping = {"id": "id", "year": "year", "exposure": "exposure", "premium": "premium"}
    settings = {
        "name": "segments",
        "policies": {"source": "policies.parquet"} | mapping,
        "claims": {"source": "claims.parquet", "id": "claim", "amount": "cost", "peril": "peril"},
        "features": {"numeric": ["age", "value"], "categorical": ["zone", "extra"]},
        "losses": {"development": FINAL},
        "rates": {"target_loss_ratio": TARGET},
    }
    (folder / "review.yaml").write_text(yaml.safe_dump(settings | sections), encoding="utf-8")
    return folder


def share_of_cost(draft, policies, segment):
    """The segment's price over its true cost, relative to the book's."""
    priced = policies.with_columns(draft.table.release.models.predict(policies)["pure_premium"])
    ratio = c("pure_premium").sum() / c("true_cost").sum()
    return priced.filter(segment).select(ratio).item() / priced.select(ratio).item()
