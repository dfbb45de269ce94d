"""Reading a team's files and writing the first draft of its project."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import yaml

from pricing_dagster.core.arrays import Floats
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError, SettingsError
from pricing_dagster.core.section import checked
from pricing_dagster.project.drafting.claim_roles import claim_roles
from pricing_dagster.project.drafting.features import propose_features
from pricing_dagster.project.drafting.guesses import Guess
from pricing_dagster.project.drafting.outcomes import per_policy_claims
from pricing_dagster.project.drafting.policy_roles import policy_roles
from pricing_dagster.project.drafting.text import (
    DEVELOPMENT_DOUBT,
    SCHEMA_FILE,
    gitignore,
    has_history,
    review_yaml,
    transforms_py,
)
from pricing_dagster.project.folder import Choices
from pricing_dagster.project.settings import Settings
from pricing_dagster.project.yaml_files import SETTINGS_FILE, read_text
from pricing_dagster.stages.ingest.cells import Reading, type_columns
from pricing_dagster.stages.ingest.reconciliation import LIMIT
from pricing_dagster.stages.ingest.settings import Format
from pricing_dagster.stages.ingest.sources import ROW, read_source
from pricing_dagster.stages.ingest.spellings import id_text
from pricing_dagster.store.files import write_folder

if TYPE_CHECKING:
    from pricing_dagster.engine.check import Findings

Check = Callable[[Choices], "Findings"]


def _read(
    folder: Path, source: str, options: dict[str, Any], known: list[str]
) -> tuple[Columns, set[str], dict[str, Guess]]:
    """A file's rows, its columns that mix numbers with words, and the settings that name it."""
    form = checked(Format, options, "The options")
    path = Path(source).expanduser().absolute()
    file = read_source(Path(), source, form, known, "--")
    if not file.cells.height:
        raise DataError(f"{file.name} has no rows. Export it again.")
    typed = type_columns(file, form, {}, file.cells.columns, Reading())
    mixed = {name for name in typed.unreadable if typed.rows.schema[name] != pl.Date and typed.unreadable[name].any()}
    where = path.relative_to(folder) if path.is_relative_to(folder) else path
    return (
        typed.rows.without(ROW),
        mixed,
        {"source": Guess(where.as_posix())} | ({"format": Guess(options)} if options else {}),
    )


def _claimed(policies: Columns, claims: Columns | None, roles: dict[str, Guess]) -> Floats:
    """Roughly which rows have claims: enough to spot a column that gives them away."""
    if claims is None:
        counts = [peril["count"] for peril in roles["per_policy"].value.values()]
        if not roles["per_policy"].columns:
            return np.zeros(policies.height)
        return policies.frame(counts).sum_horizontal().clip(0).to_numpy().astype(float)
    match = roles["match"].value
    if not match:
        return np.zeros(policies.height)
    pairs = match if isinstance(match, dict) else dict(zip(match, match, strict=True))
    theirs, ours = (
        pl.DataFrame([id_text(rows[name]).alias(str(i)) for i, name in enumerate(names)])
        for rows, names in ((claims, pairs), (policies, pairs.values()))
    )
    return np.asarray(ours.hash_rows().is_in(theirs.hash_rows().implode()), dtype=float)


def _exposure(policies: Columns, roles: dict[str, Guess]) -> Floats:
    """It matters to the search for leaks only where a row may hold much more than a year."""
    if "several_risks_a_row" not in roles:
        return np.ones(policies.height)
    return np.asarray(policies[roles["exposure"].value].fill_null(0).clip(0), dtype=float)


def draft_project(
    folder: Path,
    policy_source: str,
    claim_source: str | None,
    options: Mapping[str, Any],
    claims_sheet: str | None,
    *,
    check: Check,
) -> tuple[list[str], list[str]]:
    """Returns the files written, and what the draft is unsure of."""
    folder = folder.absolute()
    given = {key: list(value) if isinstance(value, tuple) else value for key, value in options.items() if value}
    if (folder / SETTINGS_FILE).exists():
        raise SettingsError(
            f"{folder / SETTINGS_FILE} is already there, and init overwrites nothing. Move it, or name another folder."
        )
    policies, mixed, policy_settings = _read(folder, policy_source, given, [])
    claims = None
    claim_settings: dict[str, Guess] = {}
    if claim_source:
        own = {key: value for key, value in given.items() if key != "sheet"}
        if claims_sheet:
            own["sheet"] = claims_sheet
        claims, _, claim_settings = _read(folder, claim_source, own, policies.columns)
    policy_settings |= policy_roles(policies, claims)
    taken = {name for guess in policy_settings.values() for name in guess.columns}
    if claims is None:
        claim_settings |= per_policy_claims(policies, taken)
        taken |= set(claim_settings["per_policy"].columns)
    else:
        claim_settings |= claim_roles(claims, policies, policy_settings, str(claim_source))
    claimed = _claimed(policies, claims, claim_settings)
    features = propose_features(policies, mixed, policy_settings, taken, claimed, _exposure(policies, policy_settings))
    if (folder / "transforms.py").exists():  # it is the team's own, so nothing can be added to it
        features.left_out |= dict.fromkeys(features.derived, "transforms.py is already there, so derive it there")
        features.numeric = [name for name in features.numeric if name not in features.derived]
        features.derived = {}
    del policies, claims  # the trial reads them again, and a large book has no room for both
    parts = (folder.resolve().name, policy_settings, claim_settings, features)
    faults, problems = _trial(
        check, folder, review_yaml(*parts, {}), transforms_py(features) if features.derived else None
    )
    files = {
        SETTINGS_FILE: review_yaml(*parts, faults),
        "transforms.py": transforms_py(features),
        SCHEMA_FILE: json.dumps(Settings.model_json_schema(), indent=1),
    }
    files = {name: text for name, text in files.items() if not (folder / name).exists()}
    sources = [found["source"].value for found in (policy_settings, claim_settings) if "source" in found]
    ignored = read_text(folder / ".gitignore", "Move it") if (folder / ".gitignore").exists() else ""
    fuller = gitignore(ignored, sources)
    if fuller != ignored:
        files[".gitignore"] = fuller
    write_folder(folder, {name: text.encode() for name, text in files.items()})
    doubts = [
        f"{section}.{key}: {guess.doubt}"
        for section, found in (("policies", policy_settings), ("claims", claim_settings))
        for key, guess in found.items()
        if guess.doubt
    ]
    return list(files), [
        *doubts,
        *(f"data_quality: {doubt}" for doubt in faults.values()),
        *([] if has_history(claim_settings) else [f"losses: {DEVELOPMENT_DOUBT}"]),
        *problems,
        "features: keep only what is known when a quote is given, and no personal detail",
    ]


def _trial(check: Check, folder: Path, text: str, transforms: str | None) -> tuple[dict[str, str], list[str]]:
    """Check the draft as `pricing check` would: the faults that need a decision, and any other problems."""
    try:
        choices = Choices(folder, checked(Settings, yaml.safe_load(text), SETTINGS_FILE), transforms)
    except SettingsError as error:
        return {}, [str(error)]
    found = check(choices)
    over = [problem for problem in found.problems if f"the limit is {LIMIT:.0%}" in problem]
    faults = {
        row["reason"]: "{rows:,} rows of {file} would be set aside as {reason} ({meaning}).".format(**row)
        for row in found.set_aside
        if any(f"{row['reason']}:" in problem for problem in over)
    }
    return faults, [problem for problem in found.problems if problem not in over]
