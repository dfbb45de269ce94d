"""A project's own gates block approval, are recorded and replayed, and never pass by accident."""

import polars as pl
import pytest

from pricing_dagster import PricingError, build_definitions
from pricing_dagster.project.folder import load_choices
from pricing_dagster.project.inputs import require_free
from pricing_dagster.stages.governance.gates import advice_by_gate, run_own_gates
from pricing_dagster.stages.governance.schemas import GATES
from simulation.books import edit_settings
from tests.support import DATED, write_files

pytestmark = pytest.mark.slow
IMPORTS = "import polars as pl\nfrom pricing_dagster import Result, gate\n"
GATES_FILE = f"""{IMPORTS}
@gate(advice="Phase the change in.")
def modest_change(table):
    change = table("rate_action")["change"][0]
    return Result("fail" if abs(change) > LIMIT else "pass", f"Rates move by {{change:+.1%}}.", change, LIMIT)

@gate(advice="Look again.")
def decision_is_there(table):
    for name in ("proposed_tables", "impact"):
        yield Result("pass" if table(name).height else "fail", "It has rows.", subject=name)
"""


def one_gate(body="return Result('pass', 'Fine.')", name="mine", advice="Look again."):
    return f"{IMPORTS}@gate(advice={advice!r})\ndef {name}(table):\n    {body}\n"


def run(source, frame=None):
    gates = run_own_gates(source, lambda name: frame, ["rate_action"])
    GATES.validate(gates)
    return gates


def test_an_own_gate_blocks_approval_until_waived_and_is_replayed_from_the_record(project, review):
    file = project.folder / "gates.py"
    file.write_text(f"{GATES_FILE}\nLIMIT = 0.0001\n")
    edit_settings(project.folder, {"governance.gates": "gates.py"})
    failed = project.run()
    assert (failed.failed_gates, failed.record["gates"]) == (["modest_change"], file.read_text())
    assert failed.table("gates")[:-3].equals(review.table("gates"))
    assert failed.table("gates")["subject"][-2:].to_list() == ["proposed_tables", "impact"]
    checks = build_definitions(project.folder).resolve_asset_graph().asset_check_keys
    assert {"modest_change", "decision_is_there"} < {check.name for check in checks}
    assert "Phase the change in." in failed.pack.read_text(encoding="utf-8")
    with pytest.raises(PricingError, match="modest_change: Rates move by"):
        project.approve(failed.review_id, "Chief actuary")

    file.write_text(f"{GATES_FILE}\nLIMIT = 1\n")
    passed = project.run()
    assert (passed.failed_gates, "rate_action" in passed.reused) == ([], True)
    assert project.diff(failed.review_id, passed.review_id)["gates_changed"]

    file.unlink()
    replay = project.reproduce(failed.review_id, refit=True)
    assert (replay.matches, replay.detail) == (True, "")
    project.approve(failed.review_id, "Chief actuary", waivers={"modest_change": "The board agreed"})
    assert "The board agreed" in failed.pack.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        ("return 1 / 0", "line 5: ZeroDivisionError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("yield Result('pass', 'Fine.'); raise ValueError('later')", "ValueError: later"),
        ("table('rate_actions')", "Did you mean 'rate_action'?"),
        ("pass", "it gave no result"),
        ("yield from ()", "it gave no result"),
        ("return Result('pass', 'Fine.', float('nan'))", "its figure is nan"),
    ],
)
def test_a_gate_that_cannot_be_computed_fails(body, finding):
    (row,) = run(one_gate(body)).to_dicts()
    assert (row["gate"], row["verdict"], row["advice"]) == ("mine", "fail", "Look again.")
    assert finding in row["finding"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return Result('ok', 'Fine.')", "the gate mine gave the verdict 'ok'. Use one of fail, warn, pass"),
        ("return Result(True, 'Fine.')", "gave the verdict True"),
        ("return True", "must return a Result"),
        ("return 'pass'", "must return a Result"),
        ("return Result('pass', 0.1)", "finding in words"),
        ("return Result('pass', 'Fine.', pl.Series([1]))", "gave a Series as its figure"),
    ],
)
def test_a_malformed_result_is_an_error(body, message):
    with pytest.raises(PricingError, match=message):
        run(one_gate(body))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (IMPORTS, "defines no gate"),
        ("def (", "governance.gates, line 1: invalid syntax"),
        ("\nimport not_installed", "line 2: ModuleNotFoundError"),
        (f"{IMPORTS}@gate\ndef mine(table): ...", "line 3: TypeError"),
        (one_gate(name="drift"), "drift is the name of a built-in gate"),
        (one_gate(name="elasticity"), "a setting that may be assumed"),
        (one_gate(name="schema"), "every table's own check"),
        (one_gate() + one_gate(), "another gate in the file"),
        (one_gate(name="prüfung"), "cannot name a gate"),
        (one_gate(advice=" "), "needs advice"),
        (one_gate("import datetime; datetime.date.today()"), "line 5: it reads the clock"),
        (one_gate() + "from pricing_dagster.stages.governance.behaviour import drift", "drift is imported"),
    ],
)
def test_a_mistake_in_the_file_is_one_error(source, message):
    with pytest.raises(PricingError, match=message):
        advice_by_gate(source)


def test_gates_made_in_a_loop_follow_the_built_in_ones():
    source = f"{IMPORTS}for n in (2, 1):\n    gate(name=f'g{{n}}', advice='Act.')(lambda t: Result('warn', 'So.', 1))"
    assert list(advice_by_gate(source)) == [*advice_by_gate(None), "g2", "g1"]
    assert run(source).select("gate", "figure", "advice").rows() == [("g2", 1.0, "Act."), ("g1", 1.0, "Act.")]


def test_a_gate_cannot_change_a_table():
    frame = pl.DataFrame({"change": [0.1]})
    run(one_gate("table('rate_action')[0, 'change'] = 0.0; return Result('pass', 'Fine.')"), frame)
    assert frame["change"].to_list() == [0.1]


def test_the_file_is_inside_the_project_and_is_never_written_over(tmp_path):
    source = one_gate("pl.read_csv('limits.csv')")
    write_files(tmp_path, DATED | {"governance": {"gates": "gates.py"}}, gates_py=source, limits_csv="a")
    assert load_choices(tmp_path).gates == source
    (tmp_path / "link.csv").symlink_to(tmp_path / "gates.py")
    with pytest.raises(PricingError, match=r"governance\.gates \(gates\.py\) reads"):
        require_free(tmp_path / "link.csv", tmp_path, [])
    for text in (source, f"{source} half edited ("):
        (tmp_path / "gates.py").write_text(text)
        require_free(tmp_path / "prices.csv", tmp_path, [])
        with pytest.raises(PricingError, match="the gates name"):
            require_free(tmp_path / "limits.csv", tmp_path, [])
    for name, message in (("../gates.py", "must name a .py file inside"), ("absent.py", "Check governance.gates")):
        edit_settings(tmp_path, {"governance.gates": name})
        with pytest.raises(PricingError, match=message):
            load_choices(tmp_path)
