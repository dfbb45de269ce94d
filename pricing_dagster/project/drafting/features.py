"""Proposing features, and leaving out what must not or cannot price a risk."""

import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats
from pricing_dagster.core.columns import Columns
from pricing_dagster.project.drafting.guesses import EXPOSURE, PREMIUM, Guess, named
from pricing_dagster.stages.features.settings import MAX_FEATURES
from pricing_dagster.stages.features.spec import MAX_LEVELS, fit_spec
from pricing_dagster.stages.governance.leakage import Outcomes, knows_the_outcome

_PROTECTED = (
    r"sex|gender|geschlecht|^(title|salutation|civilite|anrede)$|"
    r"(^|_)(fe)?male($|_)|ethnic|religio|(^|_)race($|_)|nationality|disab|pregnan"
)
_PERSONAL = (
    r"(^|_)((first|last|full|sur|fore|given|family|middle|maiden|customer|driver|holder|vor|nach|f|l)_?)?names?(_?\d)?$|"
    r"(^|_)(pre)?nom$|^(nombre|apellidos?|policy_?holder)$|address|(^|_)addr|"
    r"street(_?\d)?$|street_name|strasse|house_?(no|num)|e_?mail|phone|mobile(_?n|$)|plate|passport|"
    r"(^|_)(vin|iban|ssn|nino|initials)$"
)
_PERSONAL_CELL = r"(?i)^\S+@\S+\.\w+$|^\d+\w?,? .*\b(road|rd|street|st|avenue|ave|lane|drive|close|way|rue)\b"
_SAMPLES = {"train", "training", "learn", "test", "testing", "valid", "validation", "val", "holdout", "calibration"}
_SAMPLE = 1_000
_LEAK_ROWS = 1_000_000  # are plenty for a draft. The leakage gate tests every row.
_LEAST_SET = 15  # rows, all with a claim, which chance would not give
_MOST_LEVELS_IF_NAMED_ID = 20
_MOST_MIXED_LEVELS = 100
_CODE = r"code|zip|postal|region|area|zone|type|class|channel|categ|brand|model|make"
_LATER = (
    r"(?<!no_)(?<!prior_)(?<!previous_)claim(?!s?_free)|"
    r"(^|_)loss|incurred|paid|reserve|lapse|cancel|^(policy_)?status$|renewed"
)
_LEFT_OUT = {
    f"{PREMIUM}|commission|technical|burn|(^|_)(tax|ipt)$": "premium, or made from it",
    _LATER: "likely known only after the term began",
    EXPOSURE: "exposure",
    r"^policy_row$": "a reserved name",
    r"^(split|fold|cv_fold|sample|is_train|is_test|train_test)$": "a label for training and testing",
    r"^(cal_?)?year$": "time, which trend deals with",
}


@dataclass
class Proposal:
    """The draft's features. `left_out` gives the reason for each column that is not one."""

    numeric: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    protected: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    derived: dict[str, str] = field(default_factory=dict)  # a new column, and the Polars expression for it


def _years_since(name: str, cells: pl.Series, roles: dict[str, Guess]) -> str | None:
    """The Polars expression for an age at the start of the term, if the column is a date or a year.

    A date of birth or a year of make would mean another age in each year of the book.
    """
    is_year = (
        cells.dtype.is_numeric()
        and bool(named([name], "year|yr|built|regist"))
        and bool(cells.drop_nulls().is_between(1900, 2100).all())
    )
    if not (is_year or cells.dtype == pl.Date):
        return None
    column = f"pl.col({name!r})"
    if "start_date" in roles:
        start = f"pl.col({roles['start_date'].value!r})"
        return f"{start}.dt.year() - {column}" if is_year else f"({start} - {column}).dt.total_days() // 365"
    if "year" in roles:
        year = f"pl.col({roles['year'].value!r})"
        return f"{year} - {column}" if is_year else f"{year} - {column}.dt.year()"
    return None


def _is_personal(cells: pl.Series) -> bool:
    sample = cells.drop_nulls().head(_SAMPLE).cast(pl.String)
    is_a_thing = named([cells.name], "(make|model|brand|product|region|area|cover|plan)_name$")
    return (
        bool(named([cells.name], _PERSONAL) and not is_a_thing)
        or sample.str.contains(_PERSONAL_CELL).sum() > len(sample) / 2
    )


def _labels_samples(cells: pl.Series) -> bool:
    sample = cells.drop_nulls().head(_SAMPLE).cast(pl.String).str.to_lowercase()
    return sample.is_in(_SAMPLES).sum() > len(sample) / 2


def _is_leak(cells: pl.Series, is_numeric: bool, claims: Floats, exposure: Floats) -> bool:
    if is_numeric:
        is_set = cells.fill_null(0).to_numpy() != 0
        if is_set.sum() >= _LEAST_SET and (claims == 0).mean() > 0.5 and claims[is_set].all():
            return True
    if len(cells) > _LEAK_ROWS:
        sample = np.arange(_LEAK_ROWS) * len(cells) // _LEAK_ROWS
        cells = cells.gather(sample)
        claims = claims[sample]
        exposure = exposure[sample]
    numeric = [cells.name] if is_numeric else []
    categorical = [] if is_numeric else [cells.name]
    feature = fit_spec(cells.to_frame(), numeric, categorical, {}).features[0]
    trained = np.arange(len(claims)) % 2 == 0
    return knows_the_outcome(Outcomes(claims, exposure, None, trained), feature.encode(cells), feature)[1] is not None


def propose_features(
    rows: Columns, mixed: set[str], roles: dict[str, Guess], taken: set[str], claims: Floats, exposure: Floats
) -> Proposal:
    """`mixed` columns hold numbers and other things. `claims` and `exposure` are roughly each row's."""
    found = Proposal()
    for name in (name for name in rows.columns if name not in taken):
        cells = rows[name]
        levels = cells.n_unique()
        is_numeric = (
            cells.dtype.is_numeric() and name not in mixed and not (named([name], _CODE) and cells.dtype.is_integer())
        )
        why = next((why for pattern, why in _LEFT_OUT.items() if named([name], pattern)), None)
        age = _years_since(name, cells, roles)
        if named([name], _PROTECTED):
            found.protected.append(name)
        elif why or levels < 2:
            found.left_out[name] = why or "the same on every row"
        elif _labels_samples(cells):
            found.left_out[name] = "a label for training and testing"
        elif _is_personal(cells) or (levels > _MOST_LEVELS_IF_NAMED_ID and named([name], r"(^|_)(id|ref|key)($|_)")):
            found.left_out[name] = "an id or a personal detail"
        elif age:
            derived = "years_since_" + re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_").lower()
            found.derived[derived] = age
            found.numeric.append(derived)
        elif name in mixed and levels > _MOST_MIXED_LEVELS:
            found.left_out[name] = "numbers mixed with words; list the words under format.missing to use it"
        elif cells.dtype == pl.Date or (not is_numeric and levels > min(MAX_LEVELS, max(rows.height / 5, 30))):
            found.left_out[name] = "a date" if cells.dtype == pl.Date else "too many levels"
        elif _is_leak(cells, is_numeric, claims, exposure):
            found.left_out[name] = "it all but tells which terms have claims"
        elif len(found.numeric) + len(found.categorical) >= MAX_FEATURES:
            found.left_out[name] = "over the limit on features"
        else:
            (found.numeric if is_numeric else found.categorical).append(name)
    return found
