import json

import jsonschema
import pytest
import yaml

from simulation.books import edit_settings, make_project
from tests.support import pricing


@pytest.fixture
def folder(small_book, tmp_path):
    return make_project(tmp_path, small_book)


def refusal(folder):
    ran = pricing("run", folder)
    assert (ran.status, ran.out, (folder / "store").exists()) == (1, "", False)
    return ran.err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"polices": {}}, "review.yaml: polices is not a setting. Did you mean 'policies'?"),
        ({"rates.expenses.profits": 0.1}, "rates.expenses.profits is not a setting. Did you mean 'profit'?"),
        ({"name": None}, "name is missing"),
        ({"intervals.level": 90}, "intervals.level: input should be less than or equal to 0.999"),
        ({"policies.end_date": None}, "give start_date and end_date together"),
        ({"policies.source": "polices.parquet"}, "Did you mean 'policies.parquet'?"),
        (
            {"policies.premium": "premum"},
            "policies.premium names 'premum', which is not a column of policies.parquet. Did you mean 'premium'?",
        ),
        ({"policies.premium": "region"}, "policies.premium (region) does not give a number"),
        ({"policies.premium": "premium +"}, "policies.premium is not a column"),
        ({"features.categorical": ["gender"]}, "both protected and a feature"),
        ({"features.monotone": {"region": "increasing"}}, "not under numeric"),
        ({"features.transforms": "../elsewhere.py"}, "inside the project"),
        ({"governance.performance": {"rmse": {}}}, "performance.rmse takes max_error"),
        ({"governance.performance": {"lorenz_gini": {"max_error": 1}}}, "takes min_score and not max_error"),
        ({"governance.calibration": 5}, "governance.calibration"),
        ({"losses.selections": [{"what": "severity_trend", "value": 0.05}]}, "reason is missing"),
        ({"losses.selections": [{"what": "severity_trend", "value": 5, "reason": "CPI"}]}, "write 5% as 0.05"),
        ({"schedule.timezone": "Mars/Base"}, "not a time zone"),
        ({"claims.source": {"query": "SELECT 1", "url_env": "postgresql://me:secret@host"}}, "url_env"),
    ],
)
def test_a_mistake_is_one_message_and_nothing_is_written(changes, message, folder):
    edit_settings(folder, changes)
    error = refusal(folder)
    assert message in error
    assert "secret" not in error


@pytest.mark.parametrize(
    "expression",
    [
        "(SELECT 1 FROM read_csv('claims.csv'))",
        "premium IN (TABLE x)",
        "premium / AVG(premium)",
        "SUM(premium) OVER ()",
        "(" * 500 + "1" + ")" * 500,
    ],
)
def test_an_expression_reads_only_its_own_row(expression, folder):
    edit_settings(folder, {"policies.premium": expression})
    assert "policies.premium is not a column" in refusal(folder)


def test_dividing_by_a_decimal_is_not_rounded(folder, small_book):
    edit_settings(folder, {"policies.premium": "registered / 365.25"})
    assert pricing("check", folder, "--json").json["totals"]["premium"] == pytest.approx(
        small_book.policies["registered"].sum() / 365.25, rel=1e-12
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: !!python/object/apply:os.getpid []", "could not determine a constructor"),
        ("name: a\nname: b", "line 2: the key name appears twice"),
        ("a: " + "[" * 5_000, "nested over 20 deep"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)),
            "over 100,000 values",
        ),
        ("#" * 1_000_001, "over 1,000,000 bytes"),
        ("valuation_date: 2024-13-45", "Correct the YAML"),
        ("", "it should hold keys and values"),
    ],
    ids=range(7),
)
def test_yaml_runs_no_code_and_has_limits(text, message, folder):
    (folder / "review.yaml").write_text(text)
    assert message in refusal(folder)


def test_the_json_schema_accepts_the_demo_and_refuses_a_misspelling(folder):
    schema = json.loads(pricing("schema").out)
    settings = json.loads(json.dumps(yaml.safe_load((folder / "review.yaml").read_text(encoding="utf-8")), default=str))
    jsonschema.validate(settings, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(settings | {"modles": {}}, schema)
