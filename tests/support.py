"""What the tests share: small projects, and the command line."""

import json
import os
import shutil
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl
import pytest
import yaml
from click.testing import CliRunner

from pricing_dagster.cli.main import main
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.draft import Draft
from pricing_dagster.project.folder import load_choices
from pricing_dagster.stages.ingest import steps as ingest_steps
from pricing_dagster.store.store import Store
from simulation.books import edit_settings, review_in_memory
from simulation.ordinary import Troubles, write_book

ROOT = Path(__file__).parents[1]
BOOKS = ROOT.parent / "shared" / "books"
DATED = {
    "name": "small",
    "policies": {"source": "policies.csv", "id": "id", "start_date": "start", "end_date": "end"},
    "claims": {"source": "claims.csv", "date": "day", "amount": "cost"},
    "features": {"numeric": ["age"]},
}


def real_book(name):
    if not (BOOKS / name).is_dir():
        pytest.skip(f"the public book {name} is not in ../shared/books")
    return BOOKS / name


def copy_of(source, target):
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    for folder, _, _ in os.walk(target):
        Path(folder).chmod(0o755)
    return target


def write_files(folder, settings, **files):
    """Each file is text, bytes or a frame. `policies_csv` is written as policies.csv."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "review.yaml").write_text(yaml.safe_dump(settings, allow_unicode=True), encoding="utf-8")
    for name, content in files.items():
        path = folder / ".".join(name.rsplit("_", 1))
        if isinstance(content, pl.DataFrame):
            content.write_csv(path) if path.suffix == ".csv" else content.write_parquet(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def with_changes(settings, **sections):
    return settings | {
        key: settings.get(key, {}) | value if isinstance(value, dict) else value for key, value in sections.items()
    }


def ordinary(folder, until="judge_gates", seed=None, changes=None, **troubles):
    """The tables of a review of a book with these troubles. It is steady, so what error is left is bias."""
    write_book(folder, Troubles(**{"terms": 30_000} | troubles), seed)
    edit_settings(folder, {"models.trials": 0} | (changes or {}))
    return review_in_memory(folder, until).frames


def findings(frames):
    """What each failed gate found."""
    failed = frames["gates"].filter(verdict="fail").group_by("gate").agg(pl.col("finding").str.join(" "))
    assert not failed["finding"].str.contains("could not be computed").any()
    return dict(failed.rows())


def error_of(frames, true_change=Troubles.true_change):
    return frames["indication"]["change"][0] - true_change


def astray(tables):
    """The rows whose proposed relativity is outside their current and technical ones."""
    ends = "current", "technical"
    between = pl.col("relativity").is_between(pl.min_horizontal(ends) - 1e-9, pl.max_horizontal(ends) + 1e-9)
    return tables.filter(~between, pl.col("kind") != "base")


def earned(folder, quarter=None):
    """The ingest tables of a project, whatever share of it is set aside."""
    draft = Draft(load_choices(folder), Store(str(folder / "store")), quarter and Quarter.parse(quarter), date.today())
    draft.build(ingest_steps.read_sources)
    draft.settle_quarter()
    return ingest_steps.earned_and_problems(draft.context(ingest_steps.earn_experience))


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def pricing(*arguments):
    """Run a command in this process. Anything that would show a traceback is raised."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return Ran(result.exit_code, result.stdout, result.stderr)
