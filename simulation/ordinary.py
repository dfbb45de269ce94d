"""Ordinary books, each with some of the troubles that real ones have, and the rate change that it truly needs."""

from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import yaml
from scipy.special import ndtri

from pricing_dagster.core.periods import YEAR_DAYS, Quarter, in_years, month_start, months_between

TARGET = 0.65
FINAL = {"final": "A simulated claim's cost is known once it is reported"}
ZONES = np.array([0.7, 0.85, 1.0, 1.2, 1.5])
SPREAD = 0.85  # of a claim's log cost
VALUE_POWER = 0.5  # of cost, and of premium
LARGE = 12_000
EPOCH = date(1970, 1, 1)
c = pl.col


@dataclass(frozen=True)
class Troubles:
    """Steps and rate changes are (date, change). Lags are mean years."""

    true_change: float = 0.08
    terms: int = 100_000
    first: date = date(2021, 1, 1)
    last: date = date(2025, 12, 31)
    term_days: int = 365
    growth: float = 0.0
    mix_shift: float = 0.0  # years that drivers get older, each year
    inflation: float = 0.03
    frequency_trend: float = 0.0
    frequency_steps: tuple = ()
    severity_steps: tuple = ()
    winter: float = 0.0  # in frequency; below 0, summer
    dear_winter: float = 0.0  # in severity
    luck: float = 0.0  # the spread of each calendar year's own frequency
    indexation: float = 0.0  # of values and so of premium. Cost is raised by inflation alone.
    rate_trend: float = 0.0
    premium_trend: float = 0.0  # indexation of something that is not a feature
    rate_changes: tuple = ()
    premium_scatter: float = 0.0  # what the features do not explain
    nil_growth: float = 0.0  # each year, as a share of the claims with a cost; below 0, they die out
    report_lag: float = 0.0
    payment_lag: float = 0.0
    large_lag: float = 0.0  # a large claim is reserved as an ordinary one for so long
    shortfall: float = 0.0  # of a new claim's estimate; below 0, it is over-reserved
    settling: float = 1.0
    shown_as: str = "latest"  # or ledger, snapshots, triangle
    time: str = "dates"  # or terms (undated claims), policy_year
    adjusted: float = 0.0  # the share of terms cut in two rows
    premium_fault: str = ""  # annual, earned, nil or cents
    settings: dict = field(default_factory=dict)


def _years(days):
    return 1970 + np.asarray(days) / YEAR_DAYS


def _number(day):
    return (day - EPOCH).days


def _stepped(steps, time):
    return np.prod([np.where(time >= in_years(day) - 1e-9, 1 + change, 1.0) for day, change in steps], axis=0)


def _levels(t, time):
    """Frequency and severity, seasons aside."""
    since = time - in_years(t.last)
    frequency = (1 + t.frequency_trend) ** since * _stepped(t.frequency_steps, time)
    return frequency, (1 + t.inflation) ** since * _stepped(t.severity_steps, time)


def _terms(t, rng):
    span = _number(t.last) - _number(t.first) + 1
    written = ((1 + t.growth) ** (np.arange(span) / YEAR_DAYS)).cumsum()
    start = _number(t.first) + np.searchsorted(written, np.linspace(0, written[-1], t.terms, endpoint=False), "right")
    since = _years(start) - in_years(t.last)
    age = np.clip(rng.gamma(5, 5, t.terms) + 20 + t.mix_shift * since, 18, 90).round()
    zone = rng.integers(0, len(ZONES), t.terms)
    real_value = rng.lognormal(9.7, 0.45, t.terms)
    terms = pl.DataFrame(
        {
            "policy": np.arange(t.terms),
            "start": start,
            "end": start + t.term_days,
            "age": age,
            "zone": zone,
            "value": (real_value * (1 + t.indexation) ** since).round(-1),
            "frequency": 0.11 * (365 / t.term_days) ** 0.7 * ZONES[zone] * (0.85 + 1.5 * np.exp((18 - age) / 10)),
            "severity": 2_000 * (real_value / 16_000) ** VALUE_POWER,
        }
    )
    return terms.with_columns(rate=c("frequency") * c("severity") * (1 + t.indexation) ** (since * VALUE_POWER))


def _claims(t, terms, rng, steady):
    """A steady book has each month's expected claims and mean cost, so that what error is left is bias."""
    terms = terms.sort("zone", c("age") // 6, "severity")
    start, end, frequency, severity = terms.select("start", "end", "frequency", "severity").to_numpy().T
    luck = dict(zip(range(t.first.year, t.last.year + 1), rng.lognormal(0, t.luck, 99), strict=False))
    months, due = [], 0.0
    for number in range(months_between(t.first, t.last) + 1):
        month = month_start(t.first, number)
        opens, closes = _number(month), min(_number(month_start(month, 1)), _number(t.last) + 1)
        time = _years((opens + closes) / 2)
        winter = np.cos(2 * np.pi * (time - 0.05))
        frequency_level, severity_level = _levels(t, time)
        days = np.maximum(np.minimum(end, closes) - np.maximum(start, opens), 0)
        running = (days / 365 * frequency * frequency_level * (1 + t.winter * winter) * luck[month.year]).cumsum()
        count = int(due + running[-1]) - int(due) if steady else rng.poisson(running[-1])
        due += running[-1]
        places, sizes = rng.random((2, count))
        if steady:
            places = (np.arange(count) + rng.random()) / max(count, 1)
            sizes = (rng.permutation(count) + 0.5) / max(count, 1)
        at = np.searchsorted(running, places * running[-1])
        amount = severity[at] * np.exp(SPREAD * ndtri(sizes) - SPREAD**2 / 2)
        if steady and count:
            amount *= np.average(severity, weights=days * frequency) / amount.mean()
        season = (1 + t.dear_winter * winter) / (1 + t.winter * t.dear_winter / 2)
        day = np.maximum(start[at], opens) + rng.random(count) * days[at]
        columns = {"policy": terms["policy"].gather(at), "day": day.astype(int)}
        months.append(pl.DataFrame(columns | {"cost": amount * severity_level * season}))
    claims = pl.concat(months)
    since = _years(claims["day"]) - in_years(t.first if t.nil_growth > 0 else t.last)
    nil = claims.filter(rng.random(claims.height) < t.nil_growth * since).with_columns(cost=0.0)
    return pl.concat([claims, nil]).with_row_index("claim")


def _with_lags(t, claims, rng, steady):
    claims = claims.sort(c("day") // 30, "cost", "claim")

    def lag(mean, stride):
        """In a steady book, an irrational stride spreads the lags evenly over claims of each date and size."""
        chance = np.arange(claims.height) * stride % 1 if steady else rng.random(claims.height)
        return pl.Series((-np.log1p(-chance) * mean * YEAR_DAYS).astype(int))

    claims = claims.with_columns(reported=c("day") + lag(t.report_lag, 2**0.5))
    return claims.with_columns(
        paid=c("reported") + lag(t.payment_lag, 3**0.5), grown=c("reported") + lag(t.large_lag, 7**0.5)
    )


def as_at(t, claims, day):
    """The claims known on a day, at their value then."""
    day = _number(day)
    estimate = 1 - t.shortfall * ((c("day") - day) / YEAR_DAYS / t.settling).exp()
    size = pl.when(c("cost") > LARGE, c("grown") > day).then(LARGE / 4).otherwise("cost")
    known = claims.filter(c("reported") <= day)
    return known.with_columns(amount=(size * estimate * (c("paid") <= day)).round(2), booked=pl.lit(day, pl.Int64))


def _claims_file(t, claims, folder):
    mapping = {"source": "claims.parquet", "id": "claim", "date": "day", "amount": "amount"}
    mapping |= {"report_date": "reported"} if t.report_lag else {}
    development = FINAL if not (t.shortfall or t.payment_lag or t.large_lag) else {}
    rows = as_at(t, claims, t.last)
    if t.shown_as == "ledger":
        payments = rows.filter(c("paid") <= _number(t.last)).with_columns(booked="paid")
        rows = pl.concat([rows.with_columns(amount=0.0, booked="reported"), payments])
        mapping |= {"transaction_date": "booked"}
    elif t.shown_as == "snapshots":
        ends = (Quarter.of(t.last).shifted(-back).end for back in range(months_between(t.first, t.last) // 3 + 1))
        rows = pl.concat(as_at(t, claims, end) for end in ends)
        mapping |= {"valued_on": "booked"}
    elif t.shown_as == "triangle":
        ends = (date(year, 12, 31) for year in range(t.first.year, t.last.year + 1))
        cells = pl.concat(as_at(t, claims, end) for end in ends)
        years = {"origin": c("day").cast(pl.Date).dt.year(), "development": c("booked").cast(pl.Date).dt.year()}
        cells.group_by(**years).agg(values=c("amount").sum()).write_csv(folder / "triangle.csv")
        development = {"triangle": "triangle.csv"}
    if t.time != "dates":
        del mapping["date"]
    rows.select("claim", "policy", "amount", c("day", "reported", "booked").cast(pl.Date)).write_parquet(
        folder / "claims.parquet"
    )
    return mapping, {} if t.shown_as in ("ledger", "snapshots") else development


def _priced(t, terms, rng):
    """With each term's annual premium, such that the new year's business needs just the true change."""
    sold = in_years(Quarter.of(t.last).shifted(2).start) + 0.5
    frequency_level, severity_level = _levels(t, sold + t.term_days / YEAR_DAYS / 2)
    today = frequency_level * severity_level / (1 + t.indexation) ** ((sold - in_years(t.last)) * VALUE_POWER)
    time = _years(terms["start"])
    level = (1 + t.rate_trend) ** (time - in_years(t.last)) * _stepped(t.rate_changes, time)
    level *= (1 + t.premium_trend) ** (time - sold)
    level /= _stepped(t.rate_changes, in_years(t.last))
    scatter = rng.lognormal(-(t.premium_scatter**2) / 2, t.premium_scatter, terms.height)
    return terms.with_columns(annual=c("rate") * today / TARGET / (1 + t.true_change) * level * scatter)


def _policies_file(t, terms, rng, folder):
    cut = terms["start"] + pl.Series(rng.integers(1, t.term_days, terms.height))
    is_cut = pl.Series(rng.random(terms.height) < t.adjusted) & (cut <= _number(t.last))
    before = terms.with_columns(end=pl.when(is_cut).then(cut).otherwise("end"))
    rows = pl.concat([before, terms.with_columns(start=cut).filter(is_cut)])
    written = c("annual") * (c("end") - c("start")) / 365
    premium = {
        "": written,
        "annual": c("annual"),
        "earned": c("annual") * (c("end").clip(upper_bound=_number(t.last) + 1) - c("start")) / 365,
        "nil": written * (c("policy") % 20 > 0),
        "cents": written * pl.when(c("policy") % 1_000 == 0).then(100).otherwise(1),
    }[t.premium_fault]
    rows = rows.with_columns(c("start", "end").cast(pl.Date), premium=premium.round(2))
    rows = rows.with_columns(policy_year=c("start").dt.year())
    rows.drop("frequency", "severity", "rate", "annual").write_parquet(folder / "policies.parquet")
    time = (
        {"year": "policy_year", "exposure": 1}
        if t.time == "policy_year"
        else {"start_date": "start", "end_date": "end"}
    )
    return {"source": "policies.parquet", "id": "policy", "premium": "premium"} | time


def write_book(folder: Path, t: Troubles, seed: int | None = None, until: date | None = None) -> Path:
    """A project. Without a seed the book is steady. `until` gives the same book's extract of an earlier day."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed or 0)
    terms = _priced(t, _terms(t, rng), rng)
    # Policy years are reviewed once their terms have run.
    run_off = t.last + timedelta(t.term_days * (t.time == "policy_year"))
    since = in_years(run_off) - in_years(t.last)
    later = terms.with_columns(
        c("frequency") * (1 + t.frequency_trend) ** since, c("severity") * (1 + t.inflation) ** since
    )
    whole = replace(t, last=run_off)
    claims = _with_lags(t, _claims(whole, later, rng, seed is None), rng, seed is None)
    mapping, development = _claims_file(replace(t, last=until or run_off), claims, folder)
    settings = {
        "name": "ordinary",
        "valuation_date": until or t.last,
        "policies": _policies_file(t, terms.filter(c("start") <= _number(until or t.last)), rng, folder),
        "claims": mapping,
        "features": {"numeric": ["age", "value"], "categorical": ["zone"]},
        "losses": {"development": development},
        "rates": {"target_loss_ratio": TARGET},
    }
    for section, changes in t.settings.items():
        settings[section] = settings.get(section, {}) | changes
    (folder / "review.yaml").write_text(yaml.safe_dump(settings), encoding="utf-8")
    return folder
