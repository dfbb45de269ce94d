import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pricing_dagster.core.errors import DataError, SettingsError
from pricing_dagster.stages.features.probing import apply_checked
from pricing_dagster.stages.features.spec import FeatureSpec, apply_spec, check_batch, fit_spec
from pricing_dagster.stages.features.transforms import load_transforms
from simulation.books import make_project, review_in_memory

ROWS = pl.DataFrame({"age": [None, *range(18, 1017)], "doors": [3, 5] * 500, "zone": ["north", "south"] * 500})
SPEC = fit_spec(ROWS, ["age"], ["doors", "zone"], {})


def transform(body):
    return load_transforms(
        f"import numpy as np\nimport polars as pl\nc = pl.col\ndef mine(p):\n    return {body}\nTRANSFORMS = [mine]"
    )


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("p.with_columns(x=c('age') - c('age').mean())", "on the other rows"),
        ("p.with_columns(x=c('age').fill_null(c('age').median()))", "on the other rows"),
        ("p.with_columns(x=c('age').clip(upper_bound=c('age').quantile(0.999, 'lower')))", "on the other rows"),
        ("p.with_columns(x=pl.len().over('zone'))", "on the other rows"),
        ("p.with_columns(x=c('age').shift())", "on the other rows"),
        ("p.sort('zone')", "on the other rows"),
        ("p.with_columns(x=np.random.default_rng(0).random(p.height))", "on the other rows"),
        ("p.with_columns(x=np.random.default_rng().random(p.height))", "on chance"),
        ("p.drop_nulls()", "one row for each row"),
        ("p.with_columns(x=c('nothing'))", "line 5"),
    ],
)
def test_a_transform_that_is_not_pure_is_named(body, cause):
    with pytest.raises(SettingsError, match=f"mine.*{cause}"):
        apply_checked(transform(body), ROWS)


def test_a_pure_transform_passes():
    assert apply_checked(transform("p.with_columns(x=c('age').log().fill_null(0))"), ROWS)["x"][1] == pytest.approx(
        np.log(18)
    )


def test_a_transform_may_not_read_the_clock():
    with pytest.raises(SettingsError, match="reads the clock"):
        transform("p.with_columns(x=__import__('datetime').date.today().year)")


@pytest.mark.parametrize("hidden", ["gender", "cost"])
def test_transforms_see_no_protected_or_outcome_column(hidden, small_book, tmp_path):
    changes = {"claims": {"per_policy": {"all": {"count": "n", "amount": "cost"}}}}
    make_project(tmp_path, small_book, changes, policies=small_book.policies.with_columns(n=1, cost=9.0))
    with (tmp_path / "transforms.py").open("a") as file:
        file.write(f"TRANSFORMS.append(lambda p: p.with_columns(x=pl.col('{hidden}')))\n")
    with pytest.raises(SettingsError, match="hidden from transforms"):
        review_in_memory(tmp_path, "derive_features")


def test_lineage_runs_from_source_column_to_feature(drafted):
    lineage = {row["column"]: row for row in drafted.frames["feature_lineage"].to_dicts()}
    assert lineage["start_date"]["features"] == ["driver_age", "licence_years", "vehicle_age"]
    assert lineage["weight_kg"]["features"] == ["power_to_weight"]
    assert "premium" not in lineage


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize("doors", [3, 3.0, "3", " 3.0"])
def test_a_level_is_one_level_however_it_is_held(doors, rows):
    codes = apply_spec(SPEC, pl.DataFrame({"age": 30, "doors": [doors] * rows, "zone": " NORTH"}))
    assert codes[1:, -1].tolist() == [1, 1]


def test_the_spec_survives_json_and_records_kind_levels_and_range():
    assert FeatureSpec.from_json(SPEC.to_json()) == SPEC
    assert (SPEC.features[0].minimum, SPEC.features[0].maximum, SPEC.features[1].levels) == (18, 1016, ("3", "5"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS.rename({"zone": "zones"}), "'zone' is not a column.*Add it"),
        (ROWS.with_columns(age=pl.lit("old")), "'age' holds 'old'.*features.categorical"),
        (ROWS.with_columns(age=float("inf")), "'age' is infinite"),
        (
            ROWS.head(100).with_columns(zone=pl.lit("N")),
            "'zone' holds a value the model never saw on 100%.*north, south",
        ),
    ],
)
def test_the_spec_names_the_column_and_the_fix(rows, message):
    with pytest.raises(DataError, match=message):
        check_batch(SPEC, rows, apply_spec(SPEC, rows))


def test_a_small_batch_may_be_all_unseen():
    rows = ROWS.head(99).with_columns(zone=pl.lit("N"))
    check_batch(SPEC, rows, codes := apply_spec(SPEC, rows))
    assert set(codes[2]) == {SPEC.features[2].size - 1}


def test_too_many_levels_are_refused():
    with pytest.raises(DataError, match="the limit is 50,000"):
        fit_spec(pl.DataFrame({"id": range(50_001)}), [], ["id"], {})


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=400))
def test_codes_keep_the_order_of_numbers(values):
    rows = pl.DataFrame({"x": sorted(values)})
    codes = apply_spec(fit_spec(rows, ["x"], [], {}), rows)[0].astype(int)
    assert codes.min() >= 1
    assert (np.diff(codes) >= 0).all()
