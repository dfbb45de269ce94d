"""Accident years whose claims fall early or late in the year, such as a new book's first.

Such a year's claims are not the usual age at each look, so its links are not those of other years, and the oldest
links and the tail rest on it alone. It is restated to the usual ages, or left out.
"""

import numpy as np

from pricing_dagster.core.arrays import Floats
from pricing_dagster.stages.folds.book import Book

_UNEVEN = 0.5  # months. A year nearer than this to the usual age is left as it is.
_SAME_BUSINESS = 1.25  # a year's cost for each unit of exposure over the next year's, at most
_THIN = 1 / 3  # of the next year's cost. A first year with less is too noisy to set the tail.
_PART_YEAR = 2 / 3  # the same. A first year with less began part-way, and only the book can say when.
_WHOLE_YEAR = 6  # the mean age of a year's claims at its end
_LEAST_ORIGINS = 2  # to give a link


def _over_next(cumulative: Floats, row: int) -> float:
    """An origin's cost over the next one's, at the ages that both have reached."""
    is_seen = ~np.isnan(cumulative[row] + cumulative[row + 1])
    cost, next_cost = cumulative[row : row + 2, is_seen].sum(axis=1)
    return float(cost / next_cost) if next_cost > 0 else 1.0


def months_younger(book: Book, origins: Floats, cumulative: Floats) -> Floats:
    """How much younger each origin's claims are than those of the book's last whole year, going by its exposure.

    NaN where the book cannot say: an extract may begin after a year, or part-way through one that the triangle has
    in full.
    """
    valuation = book.valuation_date
    exposure = book.monthly_exposure.sum(axis=0)
    year = (valuation.year * 12 + valuation.month - 1 - np.arange(book.month_count)) // 12
    last_whole = valuation.year if valuation.month == 12 else valuation.year - 1
    total = {origin: exposure[year == origin].sum() for origin in np.unique(year)}

    def mean_month(origin: float) -> float:
        return float(np.average(book.months.of_year, weights=exposure * (year == origin)))

    younger = np.full(len(origins), np.nan)
    for row, origin in enumerate(origins[:-1]):
        following = origins[row + 1]
        if following > last_whole or min(total.get(each, 0) for each in (origin, following, last_whole)) <= 0:
            continue
        share = total[origin] / total[following]
        # A small year's cost is noisy, so it need only be nearer to the extract's share than to a whole year.
        if _over_next(cumulative, row) < max(share * _SAME_BUSINESS, np.sqrt(share)):
            younger[row] = mean_month(origin) - mean_month(last_whole)
    return younger


def _restated(values: Floats, ages: Floats, younger: float) -> Floats:
    """One origin's values at the usual ages, from a curve through those at its own."""
    from scipy.interpolate import PchipInterpolator  # slow to import, and seldom needed

    # Under a year old, a value depends on how much of the year has passed.
    at = np.flatnonzero(~np.isnan(values) & (ages >= _WHOLE_YEAR))
    if len(at) < 2:
        return values
    own_ages = ages[at] - younger
    reach = np.diff(own_ages).min() / 2
    at_usual_ages = PchipInterpolator(np.log(own_ages + _WHOLE_YEAR), values[at])(np.log(ages[at] + _WHOLE_YEAR))
    is_near = (ages[at] > own_ages[0] - reach) & (ages[at] < own_ages[-1] + reach)
    restated = np.full(len(values), np.nan)
    restated[at[is_near]] = at_usual_ages[is_near]
    return restated


def _starts_too_thin(origins: Floats, cumulative: Floats, least: float) -> bool:
    """Whether the first year is under this share of the second, beyond the growth that follows."""
    if len(origins) <= _LEAST_ORIGINS or origins[1] != origins[0] + 1:
        return False
    return _over_next(cumulative, 0) < least * min(_over_next(cumulative, 1), 1)


def in_whole_years(book: Book, origins: Floats, cumulative: Floats, ages: Floats) -> Floats:
    """The triangle with NaN for what is left out. `ages` is the usual mean age of each column's claims."""
    younger = months_younger(book, origins, cumulative)
    whole = cumulative.copy()
    is_uneven = np.abs(younger) > _UNEVEN
    for uneven in np.flatnonzero(is_uneven):
        whole[uneven] = _restated(cumulative[uneven], ages, younger[uneven])
    # Claims move fastest when young, where a curve is least sure. Other years give that link if they can.
    first = np.searchsorted(ages, _WHOLE_YEAR)
    if np.isfinite(np.diff(cumulative[~is_uneven, first : first + 2])).any():
        whole[is_uneven, first] = np.nan
    if _starts_too_thin(origins, cumulative, _PART_YEAR if np.isnan(younger[0]) else _THIN):
        whole[0] = np.nan
    return whole
