"""The manual's worked examples, on the public books, and its examples of judgement, on the demo."""

import re

import pytest
import yaml

from pricing_dagster import Project
from pricing_dagster.project.settings import merged
from tests.support import ROOT, copy_of, pricing, real_book


def section(book):
    return (ROOT / "docs/examples.md").read_text(encoding="utf-8").split(f"\n## {book}\n")[1].split("\n## ")[0]


def yaml_blocks(text):
    return [yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)]


def merge_into(folder, changes):
    path = folder / "review.yaml"
    path.write_text(yaml.safe_dump(merged(yaml.safe_load(path.read_text(encoding="utf-8")), changes)), encoding="utf-8")


def gates_in(text):
    return set(re.findall(r"`(\w+)`", text))


@pytest.mark.slow
@pytest.mark.parametrize("book", ["fremotor1", "pg15", "spanish_motor"])
def test_a_worked_example_ends_as_the_manual_says(book, tmp_path):
    text = section(book)
    rows = dict(re.findall(r"^\| (.+?) \| (.+) \|$", text, re.MULTILINE))
    folder = copy_of(real_book(book), tmp_path / book)
    before = Project(folder).run()
    assert set(before.failed_gates) == gates_in(" ".join(rows))

    merge_into(folder, *yaml_blocks(text))
    ran = pricing("run", folder, "--json")
    after = Project(folder).review(ran.json["review_id"])
    waived = set(after.results["waived_gates"])
    assert waived == gates_in(rows["Waived"])
    assert set(after.failed_gates) - waived == gates_in(rows["Blocked by"])
    assert ran.status == (0 if rows["Blocked by"] == "nothing" else 3)
    assert after.table("judgements")["applies"].all()
    if after.results["rate_change"] is not None:
        now, was = (review.results["rate_change"] for review in (after, before))
        assert rows["Indicated change"] == f"{now:+.0%}, where it was {was:+.0%}"
    for change in after.table("scenarios")["indicated_change"][1:]:
        assert rows["In the scenario"] == f"{change:+.0%}"


@pytest.mark.slow
def test_every_example_of_judgement_applies_to_the_demo(project):
    for changes in yaml_blocks((ROOT / "docs/judgement.md").read_text(encoding="utf-8")):
        for each in changes.get("scenarios", {"": changes}).values():
            listed = project.what_if(each).table("judgements")
            assert listed["applies"].all(), listed
