"""What every machine in a run must have alike. Each has its own copy of the project, and a copy can be out of date."""

import hashlib
from pathlib import Path

from pricing_dagster.graph.step import code_hash
from pricing_dagster.ingest.sources import files_named
from pricing_dagster.periods import Quarter
from pricing_dagster.project.folder import Choices
from pricing_dagster.project.inputs import sources_in
from pricing_dagster.storage.hashing import json_hash


def choices_fingerprint(choices: Choices) -> str:
    return json_hash([choices.settings.model_dump(mode="json"), choices.transforms, code_hash()])


def files_fingerprint(choices: Choices, quarter: Quarter) -> str:
    """Of each file that review.yaml names. A Delta table's log stands for the table."""
    names = (quarter.fill_in(source) for _, source in sources_in(choices.settings.model_dump()))
    patterns = (name + ending for name in names for ending in ("", "/*.csv", "/_delta_log/*.json"))
    return json_hash([[_digest(path) for path in files_named(choices.folder, pattern)] for pattern in patterns])


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
