"""Accident years whose claims fall early or late in the year, such as a new book's first.

Such a year's claims are not the usual age at each look, so its links are not those of other years. The oldest links and
the tail rest on that year alone. Its values are restated to the usual ages before the triangle is used.
"""

import numpy as np

from pricing_dagster.arrays import Floats
from pricing_dagster.folds.book import Book
from pricing_dagster.losses.ladder import Pattern, develop

_UNEVEN = 0.5  # months. A year nearer than this to the usual age is left as it is.
_SAME_BUSINESS = 1.25  # a year's cost for each unit of exposure over the next year's, at most
_ROUNDS = 8
_WHOLE_YEAR = 6  # the mean age of a year's claims at its end


def months_younger(book: Book, origins: Floats, cumulative: Floats) -> Floats:
    """How much younger each origin's claims are than those of the book's last whole year, going by its exposure.

    An extract may begin part-way through a year that the triangle has in full. Such a year counts as usual.
    """
    valuation = book.valuation_date
    exposure = book.monthly_exposure.sum(axis=0)
    year = (valuation.year * 12 + valuation.month - 1 - np.arange(book.month_count)) // 12
    last_whole = valuation.year - (valuation.month < 12)
    total = {origin: exposure[year == origin].sum() for origin in np.unique(year)}

    def mean_month(origin: float) -> float:
        return float(np.average(book.months.of_year, weights=exposure * (year == origin)))

    younger = np.zeros(len(origins))
    for row, origin in enumerate(origins[:-1]):
        following = origins[row + 1]
        if following > last_whole or min(total.get(each, 0) for each in (origin, following, last_whole)) <= 0:
            continue
        seen = ~np.isnan(cumulative[row] + cumulative[row + 1])
        cost, next_cost = cumulative[row : row + 2, seen].sum(axis=1)
        share = total[origin] / total[following]
        if cost < next_cost * share * max(_SAME_BUSINESS, share**-0.5):
            younger[row] = mean_month(origin) - mean_month(last_whole)
    return np.where(np.abs(younger) > _UNEVEN, younger, 0.0)


def develop_restated(cumulative: Floats, ages: Floats, younger: Floats) -> Pattern:
    """Each value is multiplied by share(usual age) / share(its own age), and the pattern refitted until they agree."""
    is_year_old = ages >= _WHOLE_YEAR
    if not younger.any() or is_year_old.sum() < 2:
        return develop(cumulative, ages)
    from scipy.interpolate import CubicSpline  # slow to import, and seldom needed

    own_ages = ages - younger[:, None]
    youngest = ages[is_year_old][0]
    # No curve reaches under the youngest age. Those values are left out, where another year gives their link.
    is_too_young = (own_ages < youngest) & (younger[:, None] != 0)
    has_link = ~np.isnan(np.diff(cumulative, append=np.nan))
    cumulative = np.where(is_too_young & (has_link & ~is_too_young).any(axis=0), np.nan, cumulative)
    pattern = develop(cumulative, ages)
    for _ in range(_ROUNDS):
        curve = CubicSpline(np.log(ages[is_year_old] + _WHOLE_YEAR), pattern.share[is_year_old])
        at_own_age = curve(np.log(np.clip(own_ages, youngest, None) + _WHOLE_YEAR))
        is_restated = (younger[:, None] != 0) & ~is_too_young & (at_own_age > 0)
        factor = np.divide(pattern.share, at_own_age, out=np.ones(own_ages.shape), where=is_restated)
        pattern = develop(cumulative * factor, ages)
    return pattern
