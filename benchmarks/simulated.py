"""Simulated books with a known truth, each hard in its own way, in the form that `peers.py` reads."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl


@dataclass
class Book:
    """Motor risks with plain effects, which each kind of book then changes."""

    rng: np.random.Generator
    size: int
    columns: dict = field(default_factory=dict)
    base_frequency: float = 0.10
    sigma: float | None = None  # lognormal claims with this spread; gamma claims otherwise

    def __post_init__(self):
        rng, size = self.rng, self.size
        age = np.clip(18 + rng.gamma(4, 7, size), 18, 90).round()
        bonus = np.clip(50 + rng.exponential(8, size) + 45 * np.exp(-(age - 18) / 9), 50, 160).round()
        power = rng.integers(4, 16, size)
        value = np.exp(rng.normal(9.0 + 0.07 * power, 0.4)).round(-1)
        vehicle_age = rng.poisson(7, size)
        self.columns = {"age": age, "bonus": bonus, "power": power, "value": value, "vehicle_age": vehicle_age}
        self.frequency = (
            0.8 * np.exp(-(age - 18) / 7) + 0.25 * np.maximum(age - 68, 0) / 15 + 0.012 * bonus + 0.03 * power
        )
        self.severity = 0.35 * np.log(value) - 0.02 * vehicle_age + 0.2 * (age < 25)
        self.region = self.factor("region", 12, 0.18, 0.08)
        self.fuel = self.factor("fuel", 2, 0.08, 0.0)
        self.use = self.factor("use", 4, 0.15, 0.05)
        self.factor("colour", 8, 0.0, 0.0)

    def factor(self, name, levels, frequency_spread, severity_spread):
        share = 1 / np.arange(3, levels + 3) ** 0.8
        code = self.rng.choice(levels, self.size, p=share / share.sum())
        self.columns[name] = np.char.add(name[0].upper(), code.astype(str))
        self.frequency = self.frequency + self.rng.normal(0, frequency_spread, levels)[code]
        self.severity = self.severity + self.rng.normal(0, severity_spread, levels)[code]
        return code


def additive(book):
    pass


def interactions(book):
    c = book.columns
    book.frequency += 0.7 * ((c["age"] < 30) & (c["power"] > 10)) + 0.5 * ((book.use == 1) & (book.region < 4))
    book.frequency += 0.25 * np.log(c["value"] / 16_000) * (c["vehicle_age"] - 7) / 2.6
    book.frequency += 0.5 * ((book.fuel == 0) & (c["bonus"] > 65) & (c["vehicle_age"] > 7))
    book.severity += 0.4 * ((c["power"] > 11) & (book.fuel == 1))


def many_levels(book):
    book.factor("postcode", 2_000, 0.3, 0.12)


def geography(book):
    rng = book.rng
    towns = rng.uniform(0, 1, (25, 2))
    place = np.clip(towns[rng.integers(0, 25, book.size)] + rng.normal(0, 0.09, (book.size, 2)), 0, 1)
    book.columns |= {"latitude": 43 + 8 * place[:, 0], "longitude": -2 + 9 * place[:, 1]}
    for centre in rng.uniform(0, 1, (14, 2)):
        bump = np.exp(-((place - centre) ** 2).sum(axis=1) / (2 * rng.uniform(0.05, 0.2) ** 2))
        book.frequency += rng.normal(0, 0.6) * bump
        book.severity += rng.normal(0, 0.15) * bump


def mostly_noise(book):
    for number in range(41):
        book.columns[f"score_{number}"] = book.rng.normal(0.02 * (number % 3) * book.columns["age"], 1).round(3)
    for number in range(10):
        book.factor(f"flag_{number}", 2 + number, 0.0, 0.0)


def telling_gaps(book):
    credit, mileage = book.rng.normal(600, 80, book.size).round(), book.rng.gamma(4, 3_000, book.size).round(-2)
    no_credit, no_mileage = book.rng.random(book.size) < 0.2, book.rng.random(book.size) < mileage / 50_000
    book.columns |= {"credit": np.where(no_credit, np.nan, credit), "mileage": np.where(no_mileage, np.nan, mileage)}
    book.frequency += np.where(no_credit, 0.5, (600 - credit) / 400) + np.where(
        no_mileage, 0.25, 0.3 * np.log(mileage / 12_000 + 0.05)
    )
    book.severity += 0.2 * no_credit


def heavy_tail(book):
    book.sigma = 1.6


def few_claims(book):
    book.base_frequency = 0.055


def stepped_tariff(book):
    c = book.columns
    book.frequency = np.array([0.7, 0.35, 0, -0.1, 0.2])[np.digitize(c["age"], [23, 28, 45, 70])] + 0.3 * (
        c["bonus"] >= 70
    )
    book.frequency += 0.3 * (c["vehicle_age"] < 4) + book.rng.normal(0, 0.2, 12)[book.region]
    book.severity = 0.3 * (c["value"] > 25_000) + 0.15 * (c["power"] > 8)


def tangled(book):
    """Random rules on three features at once, which suit trees and not tables."""
    numbers = [book.columns[name] for name in ("age", "bonus", "power", "value", "vehicle_age")]
    for _ in range(10):
        chosen = book.rng.choice(5, 3, replace=False)
        tests = [
            (numbers[i] > np.quantile(numbers[i], book.rng.uniform(0.3, 0.7))) ^ (book.rng.random() < 0.5)
            for i in chosen
        ]
        book.frequency += book.rng.normal(0, 0.45) * np.all(tests, axis=0)


def tail_by_risk(book):
    """Most claims cost the same for everyone; the risks differ only in how often one is large."""
    book.large_share = 0.06 * np.exp(1.5 * (book.severity - book.severity.mean()))


# The kind, and its training rows. The last three were kept aside while the model was developed.
KINDS: dict[str, tuple[Callable[[Book], None], int]] = {
    "additive": (additive, 120_000),
    "interactions": (interactions, 120_000),
    "many_levels": (many_levels, 150_000),
    "geography": (geography, 120_000),
    "mostly_noise": (mostly_noise, 80_000),
    "telling_gaps": (telling_gaps, 100_000),
    "heavy_tail": (heavy_tail, 120_000),
    "few_claims": (few_claims, 12_000),
    "stepped_tariff": (stepped_tariff, 100_000),
    "tangled": (tangled, 200_000),
    "tail_by_risk": (tail_by_risk, 120_000),
}


def simulate(kind: str, seed: int, test_rows: int = 40_000) -> tuple[pl.DataFrame, pl.DataFrame, np.ndarray]:
    """Three years to train on, a fourth to test on, and the true pure premium of each test row."""
    change, train_rows = KINDS[kind]
    size = train_rows + test_rows
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    book = Book(rng, size)
    change(book)
    frequency = book.base_frequency * np.exp(book.frequency) / np.exp(book.frequency).mean()
    severity = 2_500 * np.exp(book.severity) / np.exp(book.severity).mean()
    exposure = np.where(rng.random(size) < 0.55, 1.0, rng.uniform(0.03, 1, size))
    count = rng.poisson(frequency * exposure)
    claimant = np.repeat(np.arange(size), count)
    if book.sigma:
        cost = severity[claimant] * rng.lognormal(-(book.sigma**2) / 2, book.sigma, len(claimant))
    elif hasattr(book, "large_share"):
        severity = 1_000 + 24_000 * book.large_share
        cost = rng.gamma(2, 0.5, len(claimant)) * np.where(
            rng.random(len(claimant)) < book.large_share[claimant], 25_000, 1_000
        )
    else:
        cost = severity[claimant] * rng.gamma(1.2, 1 / 1.2, len(claimant))
    period = np.r_[rng.integers(1, 4, train_rows), np.full(test_rows, 4)]
    outcomes = {
        "period": period,
        "exposure": exposure,
        "claim_count": count,
        "claim_amount": np.bincount(claimant, cost, size),
    }
    rows = pl.DataFrame(book.columns | outcomes).fill_nan(None)
    return rows[:train_rows], rows[train_rows:], (frequency * severity)[train_rows:]
