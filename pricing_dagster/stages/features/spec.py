"""What a model expects of each feature, and the check made before any prediction."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, Mask
from pricing_dagster.core.columns import Tabular
from pricing_dagster.core.errors import DataError, suggestion
from pricing_dagster.core.levels import level_key, level_names
from pricing_dagster.core.parallel import each_if_large

MISSING = 0
SPECIAL_LABELS = ("(missing)", "(unseen)")
MAX_POINTS = 250  # with the code for missing, a numeric feature fits in one byte for the trees
MAX_LEVELS = 50_000
BATCH = 100  # from this many rows, a column of mostly unseen levels is a mistake and not chance
_MOST_UNFAMILIAR = 0.5  # of a batch's rows
_FEW_ROWS = 32  # below this, a dictionary is quicker than a Polars query


@dataclass(frozen=True)
class Guidance:
    """What one fit is told about a feature. It is no part of a saved model."""

    smoothing: float = 0.0
    always_with: frozenset[str] = frozenset()
    never_with: frozenset[str] = frozenset()
    is_for_trees: bool = True


@dataclass(frozen=True)
class Feature:
    """One feature's kind, levels and range.

    Models see a feature as a code: 0 for an empty cell, then one for each of `points` (a number
    takes the nearest) or `levels`, and for a categorical feature a last one for any unseen level.
    No number takes a point on the other side of one of `cuts`.
    """

    name: str
    kind: Literal["numeric", "categorical"]
    has_missing: bool
    levels: tuple[str, ...] = ()
    points: tuple[float, ...] = ()
    minimum: float | None = None
    maximum: float | None = None
    monotone: int = 0
    cuts: tuple[float, ...] = ()
    is_ordered: bool = False
    guidance: Guidance = Guidance()

    @property
    def is_numeric(self) -> bool:
        return self.kind == "numeric"

    @property
    def size(self) -> int:
        return len(self.points) + 1 if self.is_numeric else len(self.levels) + 2

    @cached_property
    def edges(self) -> Floats:
        """Where one point's numbers end and the next one's begin."""
        points = np.array(self.points)
        return np.where(np.isin(points[1:], self.cuts), points[1:], (points[1:] + points[:-1]) / 2)

    @cached_property
    def labels(self) -> list[str]:
        """A name for each code."""
        missing, unseen = SPECIAL_LABELS
        if self.is_numeric:
            return [missing, *(f"{point:.6g}" for point in self.points)]
        return [missing, *self.levels, unseen]

    @property
    def ordinary(self) -> slice:
        """The codes of its points or levels."""
        return slice(1, 1 + len(self.points or self.levels))

    @cached_property
    def _code_of(self) -> dict[str | None, int]:
        return {None: MISSING} | {level_key(level): code for code, level in enumerate(self.levels, 1)}

    def never_shown(self, weight: Floats) -> Mask:
        """The codes with no weight that must be priced as average. A number takes its neighbours' price instead."""
        unseen: Mask = weight == 0
        unseen[1:] &= not self.is_numeric
        return unseen

    def encode(self, cells: pl.Series) -> Ints:
        if self.is_numeric:
            return self.encode_numbers(as_numbers(cells))
        if len(cells) <= _FEW_ROWS:
            return np.array([self._encode_level(cell) for cell in cells.to_list()], dtype=np.uint16)
        text = cells.cast(pl.String)
        distinct = text.unique().drop_nulls()
        codes = np.array([MISSING, *map(self._encode_level, distinct.to_list())], dtype=np.uint16)
        return np.asarray(
            codes[(text.cast(pl.Enum(distinct)).to_physical().cast(pl.UInt32) + 1).fill_null(0).to_numpy()]
        )

    def encode_numbers(self, values: Floats) -> Ints:
        first_code = 1 if self.points else MISSING  # a feature that was always empty has no points
        codes = np.searchsorted(self.edges, values, side="right").astype(np.uint16) + first_code
        codes[np.isnan(values)] = MISSING
        return codes

    def codes_for(self, other: Feature) -> Ints:
        """This feature's code for each of the codes of another, which was learned from other rows."""
        if self.is_numeric:
            return self.encode_numbers(np.array([np.nan, *other.points]))
        return np.array([MISSING, *map(self._encode_level, other.levels), self.size - 1])

    def _encode_level(self, cell: object) -> int:
        return self._code_of.get(level_key(cell), self.size - 1)


@dataclass(frozen=True)
class FeatureSpec:
    """The features of one model, in the order of its codes."""

    features: tuple[Feature, ...]

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    def to_json(self) -> str:
        saved = [field.name for field in fields(Feature) if field.name != "guidance"]
        return json.dumps([{name: getattr(feature, name) for name in saved} for feature in self.features])

    @classmethod
    def from_json(cls, text: str) -> FeatureSpec:
        def frozen(saved: dict[str, object]) -> Feature:
            return Feature(**{k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()})  # type: ignore[arg-type]

        return cls(tuple(map(frozen, json.loads(text))))


def as_numbers(cells: pl.Series) -> Floats:
    """A numeric feature's values, with NaN for an empty cell."""
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        values = cells.cast(pl.Float64).to_numpy()
    else:
        text = level_names(cells)
        numbers = text.cast(pl.Float64, strict=False)
        words = text.filter(numbers.is_null()).drop_nulls()
        if len(words):
            raise DataError(
                f"Numeric feature {cells.name!r} holds {words[0]!r}, which is not a number. Correct it, "
                "derive a number from the column in a transform, or move it to features.categorical."
            )
        values = numbers.to_numpy()
    if np.isinf(values).any():
        raise DataError(f"Numeric feature {cells.name!r} is infinite on some rows. Give a number or leave it empty.")
    return values


def fit_spec(
    rows: Tabular, numeric: Sequence[str], categorical: Sequence[str], monotone: Mapping[str, int]
) -> FeatureSpec:
    """Learn each feature's levels and range from the rows that a model will be fitted to."""
    require_columns(rows, [*numeric, *categorical])
    numbers = each_if_large(lambda name: _fit_numeric(rows[name], monotone.get(name, 0)), numeric, rows.height)
    levels = each_if_large(lambda name: _fit_categorical(rows[name], monotone.get(name, 0)), categorical, rows.height)
    return FeatureSpec((*numbers, *levels))


def _fit_numeric(cells: pl.Series, monotone: int) -> Feature:
    values = as_numbers(cells)
    ordered = np.sort(values[~np.isnan(values)])
    if not len(ordered):
        return Feature(cells.name, "numeric", has_missing=True)
    points = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
    if len(points) > MAX_POINTS:
        # Closer together in the tails, where risk often moves fastest.
        even = np.linspace(0, 1, MAX_POINTS + 2)[1:-1]
        shares = 0.3 * even + 0.7 * (1 - np.cos(np.pi * even)) / 2
        points = np.unique(ordered[(shares * len(ordered)).astype(int)])
    return Feature(
        cells.name,
        "numeric",
        has_missing=len(ordered) < len(values),
        points=tuple(points.tolist()),
        minimum=float(ordered[0]),
        maximum=float(ordered[-1]),
        monotone=monotone,
    )


def _fit_categorical(cells: pl.Series, monotone: int) -> Feature:
    counts = level_names(cells).alias("level").drop_nulls().value_counts().sort("count", "level")
    commonest_spelling = {level_key(level): level for level in counts["level"]}
    if len(commonest_spelling) > MAX_LEVELS:
        raise DataError(
            f"Categorical feature {cells.name!r} has {len(commonest_spelling):,} levels, and the limit is "
            f"{MAX_LEVELS:,}. Leave it out if it is an id, or group its levels in a transform."
        )
    levels = tuple(commonest_spelling[key] for key in sorted(commonest_spelling, key=str))
    return Feature(cells.name, "categorical", int(counts["count"].sum()) < len(cells), levels, monotone=monotone)


def require_columns(rows: Tabular, names: Sequence[str]) -> None:
    present = set(rows.columns)
    for name in names:
        if name not in present:
            raise DataError(f"Feature {name!r} is not a column of these rows. Add it. {suggestion(name, rows.columns)}")


def apply_spec(spec: FeatureSpec, rows: Tabular) -> Ints:
    """The codes that models read: a row for each feature and a column for each risk."""
    require_columns(rows, spec.names)
    codes = np.empty((len(spec.features), rows.height), dtype=np.uint16)

    def encode(index: int) -> None:
        feature = spec.features[index]
        codes[index] = feature.encode(rows[feature.name])

    each_if_large(encode, range(len(spec.features)), rows.height)
    return codes


def unfamiliar(feature: Feature, codes: Ints) -> Mask:
    """Rows with a level, or an empty cell, that the model never met."""
    unseen = np.zeros(len(codes), dtype=bool) if feature.is_numeric else codes == feature.size - 1
    return unseen if feature.has_missing else unseen | (codes == MISSING)


def check_batch(spec: FeatureSpec, rows: pl.DataFrame, codes: Ints) -> None:
    """Refuse a batch in which a column has plainly been recoded, emptied or mixed up."""
    if rows.height < BATCH:
        return
    for feature, feature_codes in zip(spec.features, codes, strict=True):
        strange = unfamiliar(feature, feature_codes)
        if strange.mean() > _MOST_UNFAMILIAR:
            example = rows[feature.name][int(strange.argmax())]
            known = ", ".join(feature.levels[:5]) or "numbers"
            raise DataError(
                f"Feature {feature.name!r} holds a value the model never saw on {strange.mean():.0%} of rows, such "
                f"as {'an empty cell' if example is None else repr(example)}. Code it as the book does ({known}), "
                "or review a book that has these values."
            )
