"""The manual's commands and examples run, and its generated pages and links are current."""

import fnmatch
import re
import runpy
import shlex

import pytest
import yaml

from pricing_dagster.engine.order import STEP_OF
from pricing_dagster.project.deployment import Deployment
from pricing_dagster.project.settings import Settings
from pricing_dagster.stages import STAGES
from tests.support import DATED, ROOT, copy_of, pricing

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ON_BOOKS = ("judgement.md", "examples.md")  # by test_examples.py


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "bash") or blocks(page, "python")], ids=lambda page: page.name
)
def test_a_pages_commands_run(page, review, tmp_path, monkeypatch):
    """On a small copy of the demo. `pricing ui` does not end, and has tests of its own."""
    copy_of(review.folder, tmp_path / "demo")
    monkeypatch.chdir(tmp_path)
    with (tmp_path / "demo/review.yaml").open("a", encoding="utf-8") as settings:
        settings.writelines(block for block in blocks(page, "yaml") if block.startswith("scenarios"))
    for line in (line for block in blocks(page, "bash") for line in block.splitlines()):
        program, *arguments = shlex.split(line)
        ran = pricing(*arguments, *["--help"] * (arguments[0] == "ui"))
        if arguments[0] == "init":  # the reader then adds the page's line on development
            with (tmp_path / arguments[1] / "review.yaml").open("a", encoding="utf-8") as settings:
                settings.writelines(block for block in blocks(page, "yaml") if block.startswith("losses"))
        assert (program, ran.status) == ("pricing", 0), (line, ran.err)
    for block in blocks(page, "python"):
        exec(block, {})


def test_the_yaml_examples_are_valid_settings():
    examples = [
        yaml.safe_load(block) for page in PAGES if page.name not in RUN_ON_BOOKS for block in blocks(page, "yaml")
    ]
    assert len(examples) >= 5
    for example in examples:
        Deployment.model_validate(example) if "store" in example else Settings.model_validate(DATED | example)


def test_ci_runs_the_readmes_test_command():
    assert blocks(PAGES[0], "sh")[1].strip() in (ROOT / ".ci/run").read_text()


def test_the_reference_pages_are_current():
    for name, page in runpy.run_path(str(ROOT / "scripts/write_reference.py"))["PAGES"].items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == page(), "run python scripts/write_reference.py"


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_folders_the_graph_and_the_architecture_page_agree():
    lines = (ROOT / "docs/architecture.md").read_text().splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if re.match(r"\| `\w+` \|", line)]
    packages = {row[0].strip("`") for row in rows if len(row) == 2}
    assets = {row[0].strip("`"): re.findall(r"`(.+?)`", row[2]) for row in rows if len(row) == 3}
    assert {path.parent.name for path in ROOT.glob("pricing_dagster/*/__init__.py")} == packages
    assert tuple(assets) == STAGES
    stage_of = {asset: step.stage for asset, step in STEP_OF.items()}
    stage_of |= dict.fromkeys(("audit_record", "committee_pack"), "reports")
    for stage, patterns in assets.items():
        for pattern in patterns:
            assert {stage_of[asset] for asset in fnmatch.filter(stage_of, pattern)} == {stage}
