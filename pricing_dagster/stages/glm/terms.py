"""The shapes that a feature's effect may take, and how much of each is expected before the data."""

from dataclasses import dataclass, field

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.stages.features.spec import Feature

WAVES = 14
STRAIGHT_SHAPES = 2  # a curve's first shapes: the line and the logarithm
WIDE = 32  # a factor with more levels is solved as a diagonal block, so its cost grows only linearly
PAIR_BANDS = 40
_FIRST_VARIANCE = 0.01
_PERIOD_VARIANCE = 100.0  # so wide that the periods' levels are in effect not penalised
_RANKED_BANDS = 8  # for a wide factor in an interaction
_SURFACE_DECAY = 12  # the squared order over which the most detailed surface's prior variance falls by 1 / e


@dataclass(eq=False)
class Term:
    """One piece of the model while it is being fitted: a table, `basis @ coefficients`, read at `codes`.

    Coefficient j has the prior variance sum_c variances[c] * shapes[c, j], so each row of `shapes`
    is one kind of behaviour (straight, smooth, rough) whose amount the data decide. A term with no
    basis has a coefficient for each code. One with no features is not penalised.
    """

    features: tuple[int, ...]
    codes: Ints
    basis: Floats | None
    shapes: Floats
    bands: tuple[Ints, ...] = ()
    columns: int = 1
    variances: Floats = field(init=False)
    coefficients: Floats = field(init=False)
    uncertainty: Floats = field(init=False)
    evidence: float = 0.0
    likelihood_over_wald: float = 1.0

    def __post_init__(self) -> None:
        self.variances = np.full(len(self.shapes), _FIRST_VARIANCE if self.features else _PERIOD_VARIANCE)
        self.coefficients = np.zeros(self.width)
        self.uncertainty = np.zeros(self.size)

    @property
    def width(self) -> int:
        """The number of coefficients."""
        return int(self.shapes.shape[1])

    @property
    def size(self) -> int:
        """The number of codes."""
        return self.width if self.basis is None else len(self.basis)

    @property
    def prior(self) -> Floats:
        return self.variances @ self.shapes

    def table(self, coefficients: Floats) -> Floats:
        return coefficients if self.basis is None else self.basis @ coefficients

    def total(self, values: Floats) -> Floats:
        """The design matrix, transposed, times `values`."""
        totals = total_by(self.codes, values, self.size)
        return totals if self.basis is None else totals @ self.basis


def period_term(period: Ints) -> Term:
    """A level for each period."""
    count = int(period.max()) + 1
    return Term((), period, np.eye(count), np.ones((1, count)))


def main_term(index: int, feature: Feature, codes: Ints, weight: Floats) -> Term | None:
    """A feature's own effect, or None if it never varies."""
    share = total_by(codes, weight, feature.size) / weight.sum()
    if np.count_nonzero(share) < 2:
        return None
    if not feature.is_numeric or np.count_nonzero(share[1:]) < 3:
        return level_term(index, codes, share)
    columns, shapes = _curves(np.array(feature.points), share[1:] / share[1:].sum())
    basis = np.vstack([np.zeros(columns.shape[1]), columns])
    if share[0]:  # empty cells get an effect of their own
        basis = np.column_stack([basis, np.eye(feature.size)[0] - share[0]])
        shapes = np.block([[shapes, np.zeros((len(shapes), 1))], [np.zeros(shapes.shape[1]), np.ones(1)]])
    return Term((index,), codes, basis, shapes)


def level_term(index: int, codes: Ints, share: Floats) -> Term:
    """An effect for each level, shrunk towards the rest as credibility theory has it."""
    seen = np.flatnonzero(share)
    if len(seen) > WIDE:
        return Term((index,), codes, None, np.ones((1, len(share))))
    return Term((index,), codes, _indicators(seen, share), np.ones((1, len(seen))))


def step_term(index: int, codes: Ints, step: Floats) -> Term:
    """One jump in a numeric feature's effect. `step` is its centred indicator for each code."""
    return Term((index,), codes, step[:, None], np.ones((1, 1)))


def _indicators(levels: Ints, share: Floats) -> Floats:
    return np.asarray((np.arange(len(share))[:, None] == levels) - share[levels])


def _position(points: Floats, share: Floats) -> Floats:
    """Each point's place from 0 to 1: half by value and half by rank, so that no tail takes all the room."""
    rank = np.cumsum(share) - share / 2
    low, high = points[np.flatnonzero(share)[[0, -1]]]
    return np.asarray((rank + np.clip((points - low) / (high - low), 0, 1)) / 2)


def _waves(position: Floats, share: Floats, count: int) -> Floats:
    """Centred cosines, cos(pi k position) for k from 1 to `count`."""
    waves = np.cos(np.pi * np.outer(position, np.arange(1, count + 1)))
    return np.asarray(waves - share @ waves)


def _standardised(values: Floats, share: Floats) -> Floats:
    centred = values - share @ values
    return np.asarray(centred / np.sqrt(share @ centred**2))


def _curves(points: Floats, share: Floats) -> tuple[Floats, Floats]:
    """A line, a logarithm, a smooth curve and a rough one, as columns and their prior shapes."""
    seen = points[share > 0]
    points = np.clip(points, seen[0], seen[-1])
    position = _position(points, share)
    count = min(WAVES, len(seen) - 1)
    positive = points
    if seen[0] <= 0:  # start one gap, and 1% of the range, above zero
        positive = points - seen[0] + (seen[1] - seen[0]) + (seen[-1] - seen[0]) / 100
    # Cosines are level at both ends; the two powers let a smooth curve leave at a slope.
    plain = [_standardised(x, share) for x in (points, np.log(positive), position, (position - 0.5) ** 2)]
    order = np.arange(1.0, count + 1)
    shapes = np.zeros((4, 4 + count))
    line, logarithm, smooth, rough = shapes
    line[0] = 1
    logarithm[1] = 1
    smooth[2:] = np.r_[1, 0.25, order**-4]
    rough[4:] = order**-2
    return np.column_stack([*plain, _waves(position, share, count)]), shapes


@dataclass(frozen=True)
class Margin:
    """One side of an interaction: a coarse band for each code, and columns over the bands, plainest first."""

    band: Ints
    columns: Floats
    order: Floats


def margin(feature: Feature, share: Floats, effect: Floats, count: int) -> Margin:
    """Band 0 takes whatever the training rows never showed, and has no interaction."""
    if feature.is_numeric and np.count_nonzero(share[1:]) > 2:
        present = share[1:] / share[1:].sum()
        position = _position(np.array(feature.points), present)
        grid = np.minimum((position * PAIR_BANDS).astype(int), PAIR_BANDS - 1)
        used, band = np.unique(grid, return_inverse=True)
        band_share = total_by(band, present, len(used))
        waves = _waves((used + 0.5) / PAIR_BANDS, band_share, max(1, min(count, len(used) - 1)))
        order = np.arange(1.0, waves.shape[1] + 1)
        return Margin(np.r_[0, band + 1], np.vstack([np.zeros(len(order)), waves]), order)
    seen = np.flatnonzero(share)
    if len(seen) > WIDE:  # too many levels to cross, so they take part through their own effect
        ranked = seen[np.argsort(effect[seen], kind="stable")]
        band = np.zeros(len(share), dtype=int)
        band[ranked] = 1 + ((np.cumsum(share[ranked]) - share[ranked] / 2) * _RANKED_BANDS).astype(int)
        return Margin(band, np.r_[0, np.linspace(-1, 1, _RANKED_BANDS)][:, None], np.ones(1))
    band = np.zeros(len(share), dtype=int)
    band[seen] = np.arange(1, len(seen) + 1)
    commonest = np.argsort(-share[seen], kind="stable")[: 1 if len(seen) == 2 else count]
    columns = 2 * _indicators(commonest, share[seen])
    return Margin(band, np.vstack([np.zeros(len(commonest)), columns]), np.ones(len(commonest)))


def pair_term(features: tuple[int, int], codes: Ints, first: Margin, second: Margin) -> Term:
    """A surface over two features, from nearly a plane to as detailed as a map."""
    across = (first.band * len(second.columns)).astype(np.uint16)
    down = second.band.astype(np.uint16)
    cell = across[codes[features[0]]] + down[codes[features[1]]]
    product = np.outer(first.order, second.order).ravel()
    radius = np.add.outer(first.order**2, second.order**2).ravel() / 2
    shapes = np.unique(np.array([product**-4, product**-2, radius**-2, np.exp((1 - radius) / _SURFACE_DECAY)]), axis=0)
    return Term(
        features, cell, np.kron(first.columns, second.columns), shapes, (first.band, second.band), len(second.columns)
    )
