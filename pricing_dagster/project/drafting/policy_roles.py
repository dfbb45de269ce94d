"""Guessing which of the policy file's columns play which part, from their names and their values."""

import re
from itertools import permutations
from typing import NamedTuple

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.project.drafting.guesses import (
    EXPOSURE,
    ID,
    PREMIUM,
    Guess,
    least_distinct_ids,
    named,
    of_type,
    one_of,
    with_doubt,
)
from pricing_dagster.stages.ingest.settings import names_a_policy_year
from pricing_dagster.stages.ingest.terms import MOST_TYPICAL, UNITS_A_YEAR, unit_of

_MAYBE_EXPOSURE = r"^(policy|member|car|insured|person)_years$|^insured$|^duration$"
_LONGEST_TERM = 400  # days, unless both columns are named like a term's dates
_MOST_TERMS = 0.7  # of rows must fit a term's length
_NEARLY_ALL = 0.99  # of rows must differ in their key
_OFTEN = 0.05  # of rows


class _Likeness(NamedTuple):
    """How like a term's start and end two dates are. Pairs are ranked by these fields, in order."""

    is_possible: bool
    share_annual: float
    telling_names: int


def _likeness_to_a_term(rows: Columns, start: str, end: str) -> _Likeness:
    days = (rows[end] - rows[start]).dt.total_days().drop_nulls()
    telling = named([start], "start|begin|incep|from|effe|on_risk")
    telling += named([end], "end|expir|to$|next|until|off_risk|fin$")
    fits = days >= 0 if len(telling) == 2 else days.is_between(0, _LONGEST_TERM)
    share_annual = round(int(days.is_between(364, 366).sum()) / rows.height, 1)
    return _Likeness(int(fits.sum()) > _MOST_TERMS * len(days), share_annual, len(telling))


def _time(rows: Columns) -> dict[str, Guess]:
    """The term's dates or, failing those, a year."""
    likeness = {pair: _likeness_to_a_term(rows, *pair) for pair in permutations(of_type(rows, "date"), 2)}
    possible = [pair for pair in likeness if likeness[pair].is_possible]
    if possible:
        start, end = max(possible, key=likeness.__getitem__)
        doubt = "" if likeness[start, end].telling_names == 2 else f"a term is taken to run from {start} to {end}"
        found = {"start_date": one_of([start], "", doubt), "end_date": one_of([end], "")}
        cancelled = [name for name in named(of_type(rows, "date"), "cancel") if name != end]
        if cancelled:
            found["cancel_date"] = one_of(cancelled, "the cancellation date")
        return found
    years = named(of_type(rows, "number"), r"^((cal|calendar|accident|policy|underwriting|uw|exposure)_?)?(year|yr)$")
    if years and names_a_policy_year(years[0]):
        return {"year": one_of(years, "the year"), "year_is": Guess("policy", "going by the column's name")}
    return {"year": one_of(years, "the year")} if years else {}


def _distinct_rows(rows: Columns, names: list[str]) -> int:
    """Counted by hashes, which take less memory and are near enough."""
    return rows.frame(dict.fromkeys(names)).hash_rows().n_unique()


def _id(rows: Columns, time: dict[str, Guess], shared: list[str]) -> dict[str, Guess]:
    """The fewest id-like columns that, with the start, tell rows apart."""
    when = [time[key].value for key in ("start_date", "year") if key in time]
    possible = [name for name, dtype in rows.schema.items() if dtype != pl.Date]
    distinct = {name: _distinct_rows(rows, [name]) for name in named(possible, ID)}
    many = least_distinct_ids(rows)
    # A vehicle's number within its client has few values, and completes the key that claims give.
    candidates = [name for name in distinct if distinct[name] > (1 if name in shared else many)]
    is_named = any(distinct[name] > many for name in candidates)
    if not is_named:
        distinct = {name: _distinct_rows(rows, [name]) for name in possible if not rows.schema[name].is_float()}
        codes = (name for name in distinct if distinct[name] > many)
        candidates = sorted(codes, key=lambda name: (name not in shared, -distinct[name]))[:1]
    candidates.sort(
        key=lambda name: (
            name not in shared,
            distinct[name] <= many,
            not named([name], "pol|contract"),
            -distinct[name],
        )
    )
    for count in range(1, len(candidates) + 1):
        key = candidates[:count]
        if _distinct_rows(rows, [*key, *when]) >= _NEARLY_ALL * rows.height and (
            is_named or _is_a_code(rows[key[0]], shared)
        ):
            found = {"id": Guess(key, "" if is_named else "no column is named like an id", tuple(key))}
            if count > 1:
                found["group"] = Guess(key[0], "rows that share it are taken to be one customer's")
            return found
    if is_named:
        return {
            "id": Guess(candidates[:1], "rows repeat this id; add the column that tells them apart", tuple(candidates))
        }
    return {"id": Guess([], "no column looks like an id, so each row is taken to be a policy of its own")}


def _is_a_code(cells: pl.Series, shared: list[str]) -> bool:
    """A sum insured or an email address can differ on every row too."""
    if cells.name in shared:
        return True
    if cells.dtype.is_integer():
        return bool(cells.max() - cells.min() < 2 * len(cells))  # type: ignore[operator]
    return bool(cells.cast(pl.String).str.contains(r"^[\w/-]*\d[\w/-]*$").all())


def _exposure(rows: Columns, has_dates: bool) -> dict[str, Guess]:
    candidates = named(of_type(rows, "number"), EXPOSURE)
    # These could as well be a sum insured or a tenure, which are seldom fractions.
    candidates += [
        name
        for name in named(of_type(rows, "number"), _MAYBE_EXPOSURE)
        if rows.schema[name].is_float() and not has_dates
    ]
    if not candidates:
        doubt = "no exposure column was found, so each row counts as a whole year"
        return {} if has_dates else {"exposure": Guess(1, doubt)}
    name = candidates[0]
    values = rows[name].cast(pl.Float64)
    unit = unit_of(values) or _unit_by_name(name, values)
    if unit:
        quoted = name if re.fullmatch(r"[A-Za-z_]\w*", name) else '"{}"'.format(name.replace('"', '""'))
        return {"exposure": Guess(f"{quoted} / {unit[1]}", f"it looks like {unit[0]}", (name,))}
    found = {"exposure": one_of(candidates, "the exposure")}
    if (values > MOST_TYPICAL).sum() > _OFTEN * rows.height and not has_dates:
        found["several_risks_a_row"] = Guess(True, f"{name} is often well over a year, and is taken to be in years")
    return found


def _unit_by_name(name: str, values: pl.Series) -> tuple[str, int] | None:
    units = (unit for unit in UNITS_A_YEAR.items() if named([name], unit[0]))
    return next(units, None) if (values > MOST_TYPICAL).sum() > len(values) / 2 else None


def policy_roles(rows: Columns, claims: Columns | None) -> dict[str, Guess]:
    """The `policies` section of the draft, by key."""
    time = _time(rows)
    found = _id(rows, time, [] if claims is None else claims.columns) | time | _exposure(rows, "start_date" in time)
    premiums = sorted(named(of_type(rows, "number"), PREMIUM), key=lambda name: -rows[name].sum())
    if premiums:
        found["premium"] = one_of(premiums, "the premium")
        if named(premiums[:1], "earned|annual"):
            found["premium_is"] = Guess(
                "earned" if named(premiums[:1], "earned") else "annual", "going by the column's name"
            )
    else:
        found["premium"] = Guess(None, "no column is named like a premium, and without one there is no rate change")
    days = [] if time else of_type(rows, "date")
    if days:
        doubt = f"the book is taken as undated, so it has no trend; give start_date and end_date if {days[0]} is one"
        found["exposure"] = with_doubt(found["exposure"], doubt)
    return found
