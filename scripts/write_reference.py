"""Write docs/settings.md and docs/tables.md from the code. A test fails if they are out of date."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic_core import to_jsonable_python

from pricing_dagster.core.section import Section, sections_in
from pricing_dagster.engine.order import STEPS
from pricing_dagster.project.deployment import Deployment
from pricing_dagster.project.settings import Settings
from pricing_dagster.stages.reports.exhibit import COMMITTEE_PACK
from pricing_dagster.store.chain import AUDIT_RECORD

_MADE = "This page is written from the code by `python scripts/write_reference.py`."


def _choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]


def _section(model: type[Section], key: str, described: dict[type[Section], str]) -> Iterator[str]:
    described[model] = key
    yield from (
        f"## `{key or 'review.yaml'}`",
        "",
        model.__doc__ or "",
        "",
        "| Key | Default | Meaning |",
        "| --- | --- | --- |",
    )
    inner = {}
    for name, field in model.model_fields.items():
        meaning, choices = field.description or "", _choices(field.annotation)
        for section in sections_in(field.annotation):
            path = described.get(section) or inner.setdefault(section, f"{key}.{name}".lstrip("."))
            meaning += (
                f" {'A list. ' * (get_origin(field.annotation) is list)}See [`{path}`](#{path.replace('.', '')})."
            )
        default = "required" if field.is_required() else ""
        if not field.is_required() and field.default not in (None, [], {}) and not isinstance(field.default, Section):
            default = f"`{json.dumps(to_jsonable_python(field.default))}`"
        listed = f" Choices: {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
        yield f"| `{name}` | {default} | {(meaning + listed).strip()} |"
    yield ""
    for section, path in inner.items():
        if section not in described:
            yield from _section(section, path, described)


def settings_page() -> str:
    intro = "An unknown key is an error. Where a key names a column, it may be a Polars SQL expression instead."
    return "\n".join(
        ["# Settings", "", intro, _MADE, "", *_section(Settings, "", {}), *_section(Deployment, "deployment.yaml", {})]
    )


def tables_page() -> str:
    lines = [
        "# Tables",
        "",
        "Every asset is a Delta table under `store/tables`, and `review.table(name)` reads it.",
        _MADE,
        "",
    ]
    made = [(step.stage, table) for step in STEPS for table in step.outputs]
    for group, table in [*made, ("audit", AUDIT_RECORD), ("reports", COMMITTEE_PACK)]:
        lines += [
            f"## `{table.name}`",
            "",
            f"Group `{group}`. {table.description.replace('<column>', 'COLUMN')}",
            "",
            "| Column | Type | Meaning |",
            "| --- | --- | --- |",
        ]
        lines += [
            *(f"| `{name}` | {column.dtype} | {column.description} |" for name, column in table.columns.items()),
            "",
        ]
    return "\n".join(lines)


PAGES = {"settings.md": settings_page, "tables.md": tables_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        (Path(__file__).parents[1] / "docs" / file).write_text(page(), encoding="utf-8")
