"""Names for the array types that the stages pass around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# The width varies with the use, and NumPy's stubs lose it in arithmetic, so the names alone tell these two apart.
Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]


def total_by(codes: Ints, values: Floats, size: int) -> Floats:
    """Add up `values` for each code from 0 to `size - 1`."""
    return np.bincount(codes, values, size).astype(float, copy=False)


def weighted_quantile(values: Floats, weights: Floats, share: float | Floats) -> Floats:
    """The least value with at least `share` of the weight at or below it."""
    return np.asarray(np.quantile(values, share, weights=weights, method="inverted_cdf"))
