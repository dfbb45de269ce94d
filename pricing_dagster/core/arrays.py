"""The array types that the stages pass around, and sums and look-ups over many rows."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pricing_dagster.core.parallel import each_if_large

# The width varies with the use, and NumPy's stubs lose it in arithmetic, so the names alone tell these two apart.
type Floats = NDArray[Any]
type Ints = NDArray[Any]
type Mask = NDArray[np.bool_]

Z90 = 1.6449  # standard errors from the centre of a normal 90% interval to its ends
_RUNS_AT_ONCE = 4
_CHUNK = 65_536
_ROWS_A_CODE = 8  # in a chunk, or adding up the chunks' totals would cost more than the rows do
_SPREAD_OVER_MAD = 1.4826  # for a normal distribution


def chunks(count: int, size: int = 0) -> Iterator[slice]:
    """Runs of rows few enough that what is worked out for them stays in the processor's cache."""
    size = max(size, _CHUNK)
    return (slice(start, start + size) for start in range(0, count, size))


def total_by(codes: Ints, values: Floats, size: int) -> Floats:
    """Add up `values` for each code from 0 to `size - 1`.

    >>> total_by(np.array([0, 2, 0]), np.array([1.0, 5, 2]), 3)
    array([3., 0., 5.])
    """
    _require_within(codes, size)
    if len(codes) <= _CHUNK:
        return np.bincount(codes, values, size).astype(float, copy=False)
    from scipy import sparse  # slow to import, and a few quotes do not need it

    run = max(_CHUNK, _ROWS_A_CODE * size)

    def subtotals(part: slice) -> Floats:
        """A sparse row adds up its repeated columns as it is made dense, and unlike NumPy lets other threads run."""
        columns = codes[part].astype(np.int32)
        ends = np.r_[0 : len(columns) : run, len(columns)].astype(np.int32)
        entries = np.asarray(values[part], dtype=float)
        return sparse.csr_array((entries, columns, ends), shape=(len(ends) - 1, size)).toarray()

    total = np.zeros(size)
    for subtotal in chain.from_iterable(each_if_large(subtotals, chunks(len(codes), _RUNS_AT_ONCE * run), len(codes))):
        total += subtotal
    return total


def _require_within(codes: Ints, size: int) -> None:
    """The quick ways to add up and to look up do not check each code."""
    is_signed = codes.dtype.kind == "i"
    if len(codes) and ((is_signed and codes.min() < 0) or codes.max() >= size):
        raise IndexError("a code is outside its table")


def look_up(tables: Iterable[tuple[Floats, Ints]], count: int) -> Floats:
    """For each of `count` rows, the sum of each table's entry at the row's code."""
    total = np.zeros(count)
    tables = list(tables)
    for table, codes in tables:
        _require_within(codes, len(table))
    for part in chunks(count):
        for table, codes in tables:
            total[part] += table.take(codes[part], mode="clip")
    return total


def of_terms(codes: Ints, terms: Ints) -> Ints:
    """The codes of some terms, given in order. They are often all of them, which needs no copy."""
    return codes if len(terms) == codes.shape[1] else codes.take(terms, axis=1)


def weighted_quantile(values: Floats, weights: Floats, share: float | Floats) -> Floats:
    """The least value with at least `share` of the weight at or below it.

    >>> float(weighted_quantile(np.array([10.0, 20, 30]), np.array([1.0, 1, 8]), 0.5))
    30.0
    """
    return np.asarray(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def robust_spread(values: Floats) -> float:
    """The standard deviation that the median absolute deviation implies, which outliers do not move."""
    return _SPREAD_OVER_MAD * float(np.median(np.abs(values - np.median(values))))
