"""What every section of `review.yaml` has in common."""

import re
from typing import Annotated, Any, get_args, get_origin
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pricing_dagster.core.errors import SettingsError, suggestion


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def plain_name(name: str) -> str:
    """Polars takes these names for patterns, so a column that has one is known by it in brackets.

    >>> plain_name("*"), plain_name("^a.*$"), plain_name("a*")
    ('[*]', '[^a.*$]', 'a*')
    """
    return f"[{name}]" if name == "*" or (name.startswith("^") and name.endswith("$")) else name


def _not_a_truth_value(level: Any) -> Any:
    if isinstance(level, bool):
        raise ValueError("YAML reads yes, no, true and false as truth values; put the level in quotes")
    return level


def _known_zone(zone: str) -> str:
    if zone != "UTC" and zone not in available_timezones():
        raise ValueError(f"{zone!r} is not a time zone; write it as Europe/London")
    return zone


TimeZone = Annotated[str, AfterValidator(_known_zone)]
Name = Annotated[str, AfterValidator(plain_name)]
Level = Annotated[str, Field(min_length=1), BeforeValidator(_not_a_truth_value, json_schema_input_type=str | float)]
Relativity = Annotated[float, Field(ge=1e-4, le=1e4)]
ENV_NAME = r"^[A-Za-z_]\w*$"
# One name may be written without brackets.
Names = Annotated[list[Name], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
Texts = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
# A column name, a Polars SQL expression, or a number.
Mapping = Annotated[Name, BeforeValidator(lambda value: value, json_schema_input_type=str | float)]
Statement = Annotated[str, Field(min_length=3)]
Reason = Annotated[Statement, Field(description="Why. It is kept in the record and shown in the pack.")]


def checked[Model: Section](model: type[Model], values: Any, source: str) -> Model:
    """Validate settings, and turn pydantic's complaints into one message that names each key."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems: dict[str, str] = {}
        # Where a key takes one of several forms, the deepest complaint is about the form that was meant.
        for problem in sorted(
            error.errors(), key=lambda problem: (problem["type"] != "extra_forbidden", -len(problem["loc"]))
        ):
            key, known = _place(model, problem["loc"])
            if not any(other.startswith(f"{key}.") for other in problems):
                problems.setdefault(key, _complaint(problem, key, known))
        raise SettingsError(f"{source}: " + " ".join(list(problems.values())[:10])) from None


def sections_in(annotation: Any) -> list[type[Section]]:
    """The sections that a field may hold, however deep in lists, mappings and unions."""
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Section):
        return [annotation]
    return [found for inner in get_args(annotation) for found in sections_in(inner)]


def _place(model: type[Section], location: tuple[int | str, ...]) -> tuple[str, list[str]]:
    """A complaint's key as the user wrote it, and the keys allowed beside it."""
    parts = [str(part) for part in location if not re.search(r"\[|^(str|Query)$", str(part))]
    for part in parts[:-1]:
        if part in model.model_fields:
            model = next(iter(sections_in(model.model_fields[part].annotation)), model)
    return ".".join(parts), list(model.model_fields)


def _complaint(problem: Any, key: str, known: list[str]) -> str:
    if problem["input"] is None and problem["type"] in ("extra_forbidden", "float_type"):
        return f"{key} has no value. Within braces a comma begins a new key: quote text that has one, and write 1.5."
    if problem["type"] == "extra_forbidden":
        return f"{key} is not a setting. {suggestion(key.rpartition('.')[2], known)}"
    if problem["type"] == "missing":
        return f"{key} is missing. Add it."
    reason = (
        "it should hold keys and values"
        if problem["type"] == "model_type"
        else problem["msg"].removeprefix("Value error, ")
    )
    if not reason[:2].isupper():
        reason = reason[0].lower() + reason[1:]
    if problem["type"].startswith("date"):
        reason += "; write it as 2027-12-31"
    return f"{key}{': ' if key else ''}{reason}."
