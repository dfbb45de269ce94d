"""CatBoost trees that correct an additive model."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from catboost import CatBoost, Pool

from pricing_dagster.core.arrays import Floats, Ints, chunks, total_by, weighted_quantile
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.glm.rows import Rows

MAX_TREE_LEVELS = 64  # with more levels, an order by fitted effect would hand the trees the outcome
LEAST_FOR_TREES = 50  # claims
TWEEDIE_POWER = 1.99  # CatBoost has no gamma loss. This is all but the same, on ratios that start near 1.
_ROWS_FOR_THREADS = 4_000
_ROWS_AT_A_TIME = 500_000

_FIXED = {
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
class TreeParameters:
    """What a trial tries, under CatBoost's names. `l2_leaf_reg` is in claims."""

    depth: int
    learning_rate: float
    l2_leaf_reg: float
    rsm: float
    grow_policy: str
    random_strength: float
    iterations: int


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

    def recoded(self, codes: Sequence[Ints]) -> TreeInputs:
        """For features coded in another way. `codes` has, for each feature, the present code of each new one."""
        values = (own[codes[index]] for index, own in zip(self.features, self.values, strict=True))
        return TreeInputs(self.features, tuple(values))


def tree_inputs(rows: Rows, features: Sequence[Feature], additive: Additive) -> TreeInputs:
    """Numbers in their own order and levels in the order of their effect, leaving out features shown to be noise."""
    paired = {index for pair in additive.interactions for index in pair.features}
    chosen = {}
    for index, (feature, effect) in enumerate(zip(features, additive.effects, strict=True)):
        weight = total_by(rows.codes[index], rows.weight, feature.size)
        matters = feature.guidance.is_for_trees and (effect.any() or index in paired or additive.is_flat)
        levels = np.count_nonzero(weight)
        if matters and levels > 1 and (feature.is_numeric or levels <= MAX_TREE_LEVELS):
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
    def of(cls, rows: Rows, predicted: Floats, inputs: TreeInputs, features: Sequence[Feature]) -> Residuals:
        weight = rows.information(predicted)
        pool = Pool(inputs.matrix(rows.codes), rows.observed / predicted, weight=weight, thread_count=1)
        return cls(pool, rows.is_poisson, float(weight.mean()), [features[i].monotone for i in inputs.features])

    def booster(self, parameters: TreeParameters, seed: int, dispersion: float) -> CatBoost:
        """An unfitted model for these rows."""
        own = {
            "loss_function": "Poisson" if self.is_poisson else f"Tweedie:variance_power={TWEEDIE_POWER}",
            "l2_leaf_reg": parameters.l2_leaf_reg * dispersion / self.row_weight,  # in rows of average weight
            "random_seed": seed,
        }
        directions = {"monotone_constraints": self.monotone} if any(self.monotone) else {}
        return CatBoost(_FIXED | asdict(parameters) | directions | own)


@dataclass(frozen=True)
class Trees:
    """Fitted trees, whose value is added to the additive model's log relativity."""

    inputs: TreeInputs
    booster: CatBoost

    def _predict(self, matrix: Floats) -> Floats:
        threads = -1 if len(matrix) > _ROWS_FOR_THREADS else 1
        return np.asarray(self.booster.predict(matrix, "RawFormulaVal", thread_count=threads))

    def log_relativity(self, codes: Ints) -> Floats:
        parts = chunks(codes.shape[1], _ROWS_AT_A_TIME)
        return np.concatenate([self._predict(self.inputs.matrix(codes[:, part])) for part in parts])

    def shap(self, codes: Ints) -> tuple[float, Floats]:
        """The trees' value for a middling risk, and each input's share of the way from there to each risk's.

        Inputs are switched one at a time, first to last and then last to first. That gives Shapley
        values for effects of one or two features, and always adds up. CatBoost's own SHAP values
        do not add up for depthwise trees.
        """
        own = self.inputs.matrix(codes)
        middle = np.array([np.median(values) for values in self.inputs.values], dtype=np.float32)
        start = float(self._predict(middle[None])[0])
        shares = np.zeros(own.T.shape)
        for order in (range(len(middle)), reversed(range(len(middle)))):
            moving = np.asfortranarray(np.tile(middle, (len(own), 1)))
            before = np.full(len(own), start)
            for column in order:
                moving[:, column] = own[:, column]
                after = self._predict(moving.copy(order="F"))
                shares[column] += (after - before) / 2
                before = after
        return start, shares

    def to_bytes(self) -> bytes:
        """CatBoost's own format, less the time and random id that would make equal models differ."""
        metadata = self.booster.get_metadata()
        for key in {"model_guid", "train_finish_time", "training", "output_options"} & set(metadata):
            del metadata[key]
        inputs = {"features": self.inputs.features, "values": [values.tolist() for values in self.inputs.values]}
        metadata["inputs"] = json.dumps(inputs)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trees.cbm")
            self.booster.save_model(str(path))
            return path.read_bytes()

    @classmethod
    def from_bytes(cls, saved: bytes) -> Trees:
        booster = CatBoost().load_model(blob=saved)
        inputs = json.loads(booster.get_metadata()["inputs"])
        values = tuple(np.array(values, dtype=np.float32) for values in inputs["values"])
        return cls(TreeInputs(tuple(inputs["features"]), values), booster)
