"""Hashes of what a result depends on: the code, the project's choices and its files."""

import hashlib
from datetime import datetime
from functools import cache
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path

from pydantic_core import to_jsonable_python

from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.running import own_files
from pricing_dagster.project.folder import Choices
from pricing_dagster.project.inputs import sources_in
from pricing_dagster.stages import STAGES
from pricing_dagster.stages.audit.record import NUMERICAL_LIBRARIES
from pricing_dagster.stages.ingest.sources import files_named
from pricing_dagster.stages.step import Step
from pricing_dagster.store.hashing import json_hash

PACKAGE = Path(__file__).parents[1]
_UNDER_EVERY_STAGE = ("core/**/*.py", "engine/running.py", "stages/*.py", "stages/glm/*.py")
_NO_RESULT = ("view.py", "views.py")  # what a table shows in the UI and MLflow


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _sources_hash(pattern: str) -> str:
    paths = (path for path in PACKAGE.glob(pattern) if path.name not in _NO_RESULT)
    return json_hash({path.relative_to(PACKAGE).as_posix(): _digest(path) for path in paths})


@cache
def _libraries() -> list[str]:
    return [version(name) for name in NUMERICAL_LIBRARIES]


def code_hash(stage: str) -> str:
    """Of all that a stage's steps may run: the stage, those before it, and the numerical libraries."""
    stages = (f"stages/{name}/**/*.py" for name in STAGES[: STAGES.index(stage) + 1])
    return json_hash([*map(_sources_hash, (*_UNDER_EVERY_STAGE, *stages)), _libraries()])


def settings_hash(step: Step, choices: Choices) -> str:
    """Of the settings that a step declares, and of the project's files that they name."""
    chosen = {key: to_jsonable_python(attrgetter(key)(choices.settings)) for key in step.settings}
    return json_hash([chosen, own_files(step, choices), step.peril])


def choices_fingerprint(choices: Choices) -> str:
    """What every machine in a run must have alike. Each has its own copy, and a copy can be out of date."""
    settings = choices.settings.model_dump(mode="json")
    return json_hash([settings, choices.transforms, choices.gates, _sources_hash("**/*.py"), _libraries()])


def files_fingerprint(choices: Choices, quarter: Quarter) -> str:
    """Of each file that review.yaml names. A Delta table's log stands for the table."""
    return json_hash([[_digest(path) for path in paths] for paths in source_files(choices, quarter)])


def source_files(choices: Choices, quarter: Quarter) -> list[list[Path]]:
    names = (quarter.fill_in(source) for _, source in sources_in(choices.settings.model_dump()))
    patterns = (name + ending for name in names for ending in ("", "/*.csv", "/_delta_log/*.json"))
    return [list(files_named(choices.folder, pattern)) for pattern in patterns]


def files_changed_since(choices: Choices, quarter: Quarter, when: str) -> bool:
    """By their times alone, which is quick at any size. `when` is as the ledger and the chain write it."""
    files = (path for paths in source_files(choices, quarter) for path in paths)
    return any(int(path.stat().st_mtime) > datetime.fromisoformat(when).timestamp() for path in files)
