"""CatBoost trees that correct an additive model."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from catboost import CatBoost, Pool

from pricing_dagster.core.arrays import Floats, Ints, chunks, total_by, weighted_quantile
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.glm.rows import Rows

MAX_TREE_LEVELS = 64  # with more levels, an order by fitted effect would hand the trees the outcome
_ROWS_FOR_THREADS = 4_000

_FIXED: dict[str, Any] = {
    "thread_count": 1,  # one fit a core is quicker, and gives the same trees on any number of cores
    "leaf_estimation_iterations": 1,
    "leaf_estimation_backtracking": "No",
    "bootstrap_type": "No",
    "boosting_type": "Plain",
    "score_function": "L2",
    "model_shrink_rate": 0,
    "logging_level": "Silent",
    "allow_writing_files": False,
}


@dataclass(frozen=True)
class TreeInputs:
    """The features that trees may split on, and the number each code stands as."""

    features: tuple[int, ...]
    values: tuple[Floats, ...]

    def matrix(self, codes: Ints) -> Floats:
        columns = np.empty((len(self.features), codes.shape[1]), dtype=np.float32)
        for column, index, values in zip(columns, self.features, self.values, strict=True):
            values.take(codes[index], out=column)
        return columns.T


def tree_inputs(rows: Rows, features: Sequence[Feature], additive: Additive) -> TreeInputs:
    """Numbers in their own order and levels in the order of their effect, leaving out features shown to be noise."""
    paired = {index for pair in additive.interactions for index in pair.features}
    chosen = {}
    for index, (feature, effect) in enumerate(zip(features, additive.effects, strict=True)):
        weight = total_by(rows.codes[index], rows.weight, feature.size)
        matters = effect.any() or index in paired or additive.is_flat
        if (
            matters
            and np.count_nonzero(weight) > 1
            and (feature.is_numeric or np.count_nonzero(weight) <= MAX_TREE_LEVELS)
        ):
            place = np.arange(feature.size) if feature.is_numeric else effect.argsort(kind="stable").argsort()
            middle = weighted_quantile(place.astype(float), weight, 0.5)
            chosen[index] = np.where(feature.never_shown(weight), middle, place).astype(np.float32)
    return TreeInputs(tuple(chosen), tuple(chosen.values()))


@dataclass(frozen=True)
class Residuals:
    """Actual over expected for each row, weighted by the information in it.

    For frequency this is the Poisson likelihood with ln(exposure) and the additive model as the
    offset. Written this way, CatBoost also scores its splits by expected claims and not by rows.
    """

    pool: Pool
    is_poisson: bool
    row_weight: float
    monotone: list[int]

    @classmethod
    def of(cls, rows: Rows, predicted: Floats, inputs: TreeInputs, features: Sequence[Feature]) -> "Residuals":
        weight = rows.information(predicted)
        pool = Pool(inputs.matrix(rows.codes), rows.observed / predicted, weight=weight, thread_count=1)
        return cls(pool, rows.is_poisson, float(weight.mean()), [features[i].monotone for i in inputs.features])

    def booster(self, parameters: dict[str, Any], seed: int, dispersion: float) -> CatBoost:
        """`l2_leaf_reg` is given in claims; CatBoost takes it in rows of average weight."""
        # CatBoost has no gamma loss. Tweedie 1.99 is all but the same, on ratios that start near 1.
        loss = "Poisson" if self.is_poisson else "Tweedie:variance_power=1.99"
        penalty = parameters["l2_leaf_reg"] * dispersion / self.row_weight
        directions = {"monotone_constraints": self.monotone} if any(self.monotone) else {}
        return CatBoost(
            _FIXED | parameters | directions | {"loss_function": loss, "l2_leaf_reg": penalty, "random_seed": seed}
        )


@dataclass(frozen=True)
class Trees:
    inputs: TreeInputs
    booster: CatBoost

    def _predict(self, matrix: Floats) -> Floats:
        threads = -1 if len(matrix) > _ROWS_FOR_THREADS else 1
        return np.asarray(self.booster.predict(matrix, "RawFormulaVal", thread_count=threads))

    def log_relativity(self, codes: Ints) -> Floats:
        parts = chunks(codes.shape[1], 500_000)
        return np.concatenate([self._predict(self.inputs.matrix(codes[:, part])) for part in parts])

    def shap(self, codes: Ints) -> tuple[float, Floats]:
        """The trees' value for a middling risk, and each input's share of the way from there to each risk's.

        Inputs are switched one at a time, first to last and then last to first. That gives Shapley
        values for effects of one or two features, and always adds up. CatBoost's own SHAP values
        do not add up for depthwise trees.
        """
        own, middle = self.inputs.matrix(codes), np.array([np.median(v) for v in self.inputs.values], dtype=np.float32)
        start, shares = float(self._predict(middle[None])[0]), np.zeros(own.T.shape)
        for order in (range(len(middle)), reversed(range(len(middle)))):
            moving, before = np.asfortranarray(np.tile(middle, (len(own), 1))), np.full(len(own), start)
            for column in order:
                moving[:, column] = own[:, column]
                after = self._predict(moving.copy(order="F"))
                shares[column], before = shares[column] + (after - before) / 2, after
        return start, shares

    def to_bytes(self) -> bytes:
        """CatBoost's own format, less the time and random id that would make equal models differ."""
        metadata = self.booster.get_metadata()
        for key in {"model_guid", "train_finish_time", "training", "output_options"} & set(metadata):
            del metadata[key]
        inputs = {"features": self.inputs.features, "values": [values.tolist() for values in self.inputs.values]}
        metadata["inputs"] = json.dumps(inputs)
        with tempfile.TemporaryDirectory() as folder:
            self.booster.save_model(path := str(Path(folder, "trees.cbm")))
            return Path(path).read_bytes()

    @classmethod
    def from_bytes(cls, saved: bytes) -> "Trees":
        booster = CatBoost().load_model(blob=saved)
        inputs = json.loads(booster.get_metadata()["inputs"])
        values = tuple(np.array(values, dtype=np.float32) for values in inputs["values"])
        return cls(TreeInputs(tuple(inputs["features"]), values), booster)
