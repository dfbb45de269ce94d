"""Order and freshness."""

import random
import shutil
from graphlib import CycleError

import pytest

from pricing_dagster.core.schema import Table
from pricing_dagster.engine import fingerprint
from pricing_dagster.engine.order import STEPS, TABLES, VIEWS, in_order
from pricing_dagster.stages import STAGES
from pricing_dagster.stages.step import Step
from tests.support import ROOT


@pytest.mark.parametrize("seed", range(5))
def test_order_comes_from_declared_inputs_and_not_from_position(seed):
    assert in_order(random.Random(seed).sample(STEPS, len(STEPS))) == STEPS
    made = set()
    for step in STEPS:
        assert set(step.inputs) <= made, step.name
        made |= set(step.assets)


def test_a_step_that_reads_its_own_table_is_refused():
    with pytest.raises(CycleError):
        in_order([Step((Table("loop", "", {}),), ("loop",), (), STEPS[0].build)])


def test_every_view_is_of_a_table():
    assert set(VIEWS) <= set(TABLES)


@pytest.mark.parametrize(
    ("edited", "first_changed"),
    [
        ("cli/run.py", None),
        ("orchestration/assets.py", None),
        ("stages/models/views.py", None),
        ("stages/reports/charts/rates.py", "reports"),
        ("stages/rates/optimiser.py", "rates"),
        ("stages/losses/trend.py", "losses"),
        ("stages/glm/solver.py", "ingest"),
        ("core/arrays.py", "ingest"),
    ],
)
def test_an_edit_outdates_only_its_own_stage_and_those_after(edited, first_changed, tmp_path, monkeypatch):
    before = {stage: fingerprint.code_hash(stage) for stage in STAGES}
    package = shutil.copytree(ROOT / "pricing_dagster", tmp_path / "package")
    (package / edited).write_text((package / edited).read_text() + "\n# edited\n")
    monkeypatch.setattr(fingerprint, "PACKAGE", package)
    monkeypatch.setattr(fingerprint, "_sources_hash", fingerprint._sources_hash.__wrapped__)
    changed = tuple(stage for stage in STAGES if fingerprint.code_hash(stage) != before[stage])
    assert changed == (STAGES[STAGES.index(first_changed) :] if first_changed else ())
