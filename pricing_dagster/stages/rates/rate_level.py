"""The level of rates by start date, net of mix, as the policy file shows it.

The levels of the half-months are cut into flat and sloping stretches by optimal partitioning (Jackson and others,
2005): dynamic programming, with a penalty for each stretch and each slope. Today's level is where the last one ends.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, robust_spread, total_by
from pricing_dagster.core.periods import YEAR_DAYS

# In units of chi-square, so that a change must be about four standard errors, and a slope three.
_CHANGE_PENALTY = 16.0
_SLOPE_PENALTY = 9.0
_SEASON_PENALTY = 5.0  # at most, for each half-month of the year
_LEAST_FOR_A_SLOPE = 6  # half-months
_LEAST_ERROR = 0.0015  # what the model of like risks may itself be out by
_LEAST_TERMS = 20
_THIN = 0.1  # of the median half-month's terms
_MOST_BUCKETS = 240
_UNSEEN_DAYS = 92
_UP_AND_DOWN = 0.015  # a year, in each direction, before seasonal prices are considered
_LEAST_YEARS_FOR_SEASONS = 1.9
_SEASON_SWEEPS = 3
_HALF_MONTHS = 24
_STANDS_OUT = 3  # times the move before it, for the last move to be a step and not part of a slope


@dataclass(frozen=True)
class RateLevel:
    """A row for each bucket of start dates, oldest first. Levels are logarithms, relative to today's.

    `last_move` is a change that only the last bucket shows. Half of a year's change may still be owed the year after.
    """

    since: pl.Series
    bucket: Ints
    terms: Ints
    measured: Floats
    error: Floats
    fitted: Floats
    season: Floats
    today_error: float
    last_move: float


def _buckets(starts: pl.Series, counted: Floats, by_year: bool) -> tuple[pl.Series, Ints]:
    """Half-months or years. From the latest back, they are joined until each has enough terms to measure."""
    days = starts.to_physical().to_numpy()
    calendar = np.arange(days.min(), days.max() + 1).astype("datetime64[D]")
    first = calendar.astype("datetime64[M]").astype("datetime64[D]")
    first_day = (first + 15 * (calendar - first >= np.timedelta64(15, "D"))).astype(int)
    terms = np.bincount(first_day - first_day[0], np.bincount(days - days.min(), counted))
    least = 1 if by_year else max(_LEAST_TERMS, _THIN * np.median(terms[terms > 0]))
    since: list[int] = []
    held = 0.0
    for day_number in np.flatnonzero(terms)[::-1]:
        held += terms[day_number]
        if held >= least and len(since) < _MOST_BUCKETS:
            since.append(day_number)
            held = 0.0
    edges = np.array([0, *since[::-1][1:]]) + first_day[0]
    bucket_of_day = np.searchsorted(edges, first_day, side="right") - 1
    return pl.Series(edges).cast(pl.Int32).cast(pl.Date), bucket_of_day[days - days.min()]


@dataclass(frozen=True)
class _Stretches:
    """The fitted levels, today's level and its standard error, and the penalised sum of squares."""

    fitted: Floats
    today: float
    today_error: float
    cost: float


def _stretches(time: Floats, level: Floats, weight: Floats, today: float) -> _Stretches:
    """best[end] = the least, over starts, of best[start] + the stretch's weighted squared error + its penalties."""
    time = time - today
    terms = np.array([np.ones(len(time)), time, time**2, level, time * level, level**2]) * weight
    sums = np.column_stack([np.zeros(len(terms)), terms.cumsum(axis=1)])
    best = np.zeros(len(time) + 1)
    choices = []
    for end in range(1, len(time) + 1):
        # Weighted sums of 1, time t, level y and their products, for each stretch that ends here.
        w, t, tt, y, ty, yy = sums[:, end, None] - sums[:, :end]
        spread = np.maximum(tt - t**2 / w, 1e-12)
        slope = (ty - t * y / w) / spread
        is_sloping = (slope**2 * spread > _SLOPE_PENALTY) & (end - np.arange(end) >= _LEAST_FOR_A_SLOPE)
        slope = slope * is_sloping
        cost = best[:end] + yy - y**2 / w - slope**2 * spread + _SLOPE_PENALTY * is_sloping + _CHANGE_PENALTY
        start = int(cost.argmin())
        best[end] = cost[start]
        variance = 1 / w + is_sloping * (t / w) ** 2 / spread
        choices.append((start, ((y - slope * t) / w)[start], slope[start], variance[start]))
    fitted = np.zeros(len(time))
    end = len(time)
    while end:
        start, intercept, slope, _ = choices[end - 1]
        fitted[start:end] = intercept + slope * time[start:end]
        end = start
    _, today_level, _, today_variance = choices[-1]
    return _Stretches(fitted, float(today_level), float(today_variance**0.5), float(best[-1]))


def _partition(
    time: Floats, month: Ints, level: Floats, error: Floats, volume: Floats, today: float
) -> tuple[_Stretches, Floats]:
    """The stretches, and each bucket's seasonal effect.

    Prices that go up and down with the half-month of the year, as where a block renews together, are seasons and not
    changes of rate. They are kept only if they lower the penalised sum of squares.
    """
    if len(level) >= 2 * _LEAST_FOR_A_SLOPE:  # like risks differ in ways that the features miss, and in clusters
        jumps = np.diff(level)
        error = error * max(robust_spread((jumps - np.median(jumps)) / np.hypot(error[1:], error[:-1])), 1)
    weight = error**-2
    plain = _stretches(time, level, weight, today)
    no_season = np.zeros(len(level))
    moves = np.diff(plain.fitted)
    years = time[-1] - time[0]
    up_and_down = min(moves[moves > 0].sum(), -moves[moves < 0].sum())
    if years < _LEAST_YEARS_FOR_SEASONS or up_and_down < _UP_AND_DOWN * years:
        return plain, no_season
    design = np.column_stack([np.eye(_HALF_MONTHS)[month], time - today])
    season = np.linalg.lstsq(design / error[:, None], level / error)[0][month]
    month_weight = total_by(month, weight, _HALF_MONTHS) + 1e-300
    for _ in range(_SEASON_SWEEPS):
        seasonal = _stretches(time, level - season, weight, today)
        season = (total_by(month, weight * (level - seasonal.fitted), _HALF_MONTHS) / month_weight)[month]
    chi_square = total_by(month, weight * (season - np.median(season)) ** 2, _HALF_MONTHS)
    if seasonal.cost + np.minimum(2 * chi_square, _SEASON_PENALTY).sum() >= plain.cost:
        return plain, no_season
    average = np.average(season, weights=volume)
    return replace(seasonal, fitted=seasonal.fitted + average, today=seasonal.today + average), season - average


def measure_level(starts: pl.Series, ratio: Floats, weight: Floats, group: Ints, by_year: bool) -> RateLevel:
    """`ratio` is each term's premium over that of like risks. Terms of one `group` are priced together."""
    since, bucket = _buckets(starts, weight > 0, by_year)
    size = len(since)
    volume = total_by(bucket, weight, size)
    mean = total_by(bucket, weight * ratio, size) / volume
    # Terms are in order of policy, so a group's terms of one date mostly lie side by side.
    runs = np.flatnonzero(np.r_[True, (bucket[1:] != bucket[:-1]) | (group[1:] != group[:-1])])
    residuals = np.add.reduceat(weight * (ratio / mean[bucket] - 1), runs)
    squares = total_by(bucket[runs], residuals**2, size)
    error = np.hypot(np.sqrt(squares) / volume, _LEAST_ERROR)
    level = np.log(mean)

    days = starts.to_physical().to_numpy()
    season = np.zeros(size)
    if by_year:  # a year's level is kept unless the next is clearly different
        is_change = np.abs(np.diff(level)) > _CHANGE_PENALTY**0.5 * np.hypot(error[1:], error[:-1])
        fitted = np.r_[0, np.cumsum(np.diff(level) * is_change)]
        fitted = fitted + level[-1] - fitted[-1]
        today = level[-1]
        today_error = 0.0
    else:
        time = total_by(bucket, weight * days, size) / volume / YEAR_DAYS
        centred = level - level[-1]  # the sums of squares lose less to rounding
        month = (2 * (since.dt.month() - 1) + (since.dt.day() > 15)).to_numpy().astype(int)
        stretches, season = _partition(time, month, centred, error, volume, days.max() / YEAR_DAYS)
        fitted = stretches.fitted + level[-1]
        today = stretches.today + level[-1]
        # A change in the last few months may have gone unseen.
        recent = time >= min(time[-1], (days.max() - _UNSEEN_DAYS) / YEAR_DAYS)
        today_error = max(stretches.today_error, float((error[recent] ** -2).sum() ** -0.5))
    moves = np.diff(fitted)
    before, last = np.r_[0.0, 0.0, moves][-2:]
    if by_year:
        last_move = float(max(before / 2, last, key=abs))
    else:
        last_move = float(last) if abs(last) > _STANDS_OUT * abs(before) else 0.0
    terms = np.bincount(bucket, minlength=size)
    relative = fitted - today if moves.any() else np.zeros(size)
    return RateLevel(since, bucket, terms, level - today, error, relative, season, today_error, last_move)
