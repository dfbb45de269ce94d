"""The chain ladder, with Mack's standard errors and a fitted tail.

Mack, Distribution-free calculation of the standard error of chain ladder reserve estimates, ASTIN Bulletin 23 (1993).
A triangle has a row for each origin and a column for each age, and NaN where it was not observed. Where claims are
seen only each quarter or year, a link joins columns that are that many months `apart`.
"""

from dataclasses import dataclass

import numpy as np

from pricing_dagster.core.arrays import Floats
from pricing_dagster.stages.losses.tail import fit_tail

_MOST_RELEASE = 0.9  # of what is known, which a falling tail may take away


@dataclass(frozen=True)
class Pattern:
    """The share known at each age, tail included, and the standard error of its logarithm."""

    share: Floats
    error: Floats
    tail: float = 1.0
    tail_error: float = 0.0

    @classmethod
    def final(cls, ages: int) -> Pattern:
        return cls(np.ones(ages), np.zeros(ages))


def _linked(cumulative: Floats, apart: int) -> tuple[Floats, Floats]:
    """The two ends of each link, and 0 where either was not observed."""
    earlier = cumulative[:, :-apart]
    later = cumulative[:, apart:]
    known = ~np.isnan(earlier + later)
    return np.where(known, earlier, 0), np.where(known, later, 0)


def link_ratios(cumulative: Floats, apart: int = 1) -> Floats:
    """Volume-weighted factors from each age to the next: sum C[i, k + 1] / sum C[i, k], over origins with both.

    From an age with nothing yet, the factor is infinite.

    >>> link_ratios(np.array([[100, 150, 165], [200, 300, np.nan], [120, np.nan, np.nan]]))
    array([1.5, 1.1])
    """
    earlier, later = (ends.sum(axis=0) for ends in _linked(cumulative, apart))
    from_nothing = np.where((earlier <= 0) & (later > 0), np.inf, 1.0)
    return np.asarray(np.divide(later, earlier, out=from_nothing, where=(earlier > 0) & (later > 0)))


def link_errors(cumulative: Floats, apart: int = 1) -> Floats:
    """Mack's standard error of each link ratio f: sqrt(sigma^2 / sum C[i, k]).

    Over the n origins with both ages, sigma^2 = sum C[i, k] (C[i, k + 1] / C[i, k] - f)^2 / (n - 1).
    """
    earlier, later = _linked(cumulative, apart)
    ratio = np.nan_to_num(link_ratios(cumulative, apart), posinf=1.0)
    origins = (earlier > 0).sum(axis=0)
    volume = np.maximum(earlier.sum(axis=0), 1e-300)
    squares = np.divide((later - ratio * earlier) ** 2, earlier, out=np.zeros(earlier.shape), where=earlier > 0)
    variance = squares.sum(axis=0) / np.maximum(origins - 1, 1)
    for age in np.flatnonzero(origins == 1):
        if age >= 2 and (origins[:age] > 1).any():  # Mack's rule for a link that only one origin has reached
            before, last = variance[age - 2 : age]
            variance[age] = min(last**2 / before, before, last) if before > 0 else 0.0
        elif apart > 1 and age + 1 < len(ratio):  # with two extracts, the next month's link is the only other look
            variance[age] = volume[age] * (ratio[age] - ratio[age + 1]) ** 2 / 2
    return np.asarray(np.sqrt(variance / volume))


def _from_each_age_on(values: Floats, apart: int) -> Floats:
    """For each age, the sum over its own link and all later links in its chain."""
    total = np.zeros(len(values) + apart)
    for phase in range(apart):
        total[phase : len(values) : apart] = values[phase::apart][::-1].cumsum()[::-1]
    return total


def develop(cumulative: Floats, ages: Floats, apart: int = 1, least_volume: float = 0.0) -> Pattern:
    """The share known at each age: 1 / the product of the later links and the tail.

    `ages` is the mean age of each column's claims, in months.

    The tail takes over where a link rests on less than `least_volume` of the claims behind the best-known link.
    """
    if len(ages) <= apart:
        return Pattern.final(len(ages))
    volume = _linked(cumulative, apart)[1].sum(axis=0)
    sound = np.flatnonzero(volume > max(least_volume * volume.max(), 0))
    if not len(sound):
        return Pattern.final(len(ages))
    links = int(sound[-1]) + 1
    ratio = link_ratios(cumulative, apart)[:links]
    known = np.exp(-_from_each_age_on(np.log(ratio), apart))
    relative_error = link_errors(cumulative, apart)[:links] / ratio
    variance = _from_each_age_on(relative_error**2, apart)

    seen = np.flatnonzero(volume[:links] > 0)
    step = known[seen + apart] - known[seen]
    noise = relative_error[seen] * known[seen + apart]
    ultimate = volume[seen] / np.maximum(known[seen + apart], 1e-9)
    tail = fit_tail(ages[seen], ages[seen + apart], step, noise, ultimate, ages)
    to_come = np.maximum(tail.to_come, -_MOST_RELEASE)
    end = len(known) - 1
    chain_end = end - (end - np.arange(len(known))) % apart
    share = np.r_[known / (1 + to_come[chain_end]), 1 - to_come[end + 1 :] / (1 + to_come[end])]
    variance = np.r_[variance, np.zeros(len(ages) - len(known))] + (tail.error / (1 + to_come[end])) ** 2
    return Pattern(share, np.sqrt(variance), float(1 + to_come[end]), tail.error)
