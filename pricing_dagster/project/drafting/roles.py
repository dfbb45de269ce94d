"""Guessing which columns play which part, from their names and their values."""

import re
import unicodedata
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError
from pricing_dagster.stages.ingest.settings import names_a_policy_year
from pricing_dagster.stages.ingest.terms import MOST_TYPICAL, unit_of

_ID = (
    r"(^|_)(id|no|nb|num|number|ref|key)($|_)|^id|^pol(icy)?(num|no)?$|"
    r"(pol|policy|claim|client|cust|customer|contract|member|risk|vehicle|row|uu|gu)id$"
)
PREMIUM = r"prem(?!is|ier)|^[gn][we]p$|beitrag|cotisation|pra?emie|pramie|(^|_)(prima|prime)($|_)"
MONEY = r"amount|amt|cost|paid|payment|incurred|loss|charge|recover|reserve|outstanding|expense|fee|salvage"
EXPOSURE = (
    r"exposure|exposition|(^|_)expo($|_)|^exp$|days$|^(years|months)$|_on_risk$|"
    r"(^earned_.*|vehicle_|risk_)(years|months)$"
)
_PERIL = "peril|guarantee|cover|cause"
_MAYBE_EXPOSURE = r"^(policy|member|car|insured|person)_years$|^insured$|^duration$"


@dataclass(frozen=True)
class Guess:
    """A setting's value, why a person should look at it, and the columns that it uses up."""

    value: Any
    doubt: str = ""
    columns: tuple[str, ...] = ()


def _as_words(name: str) -> str:
    """
    >>> _as_words("PrénomClient 2")
    'prenom_client_2'
    """
    unaccented = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", unaccented).lower()


def named(columns: Any, pattern: str) -> list[str]:
    """The columns whose names match, once written as lower_case_words."""
    return [name for name in columns if re.search(pattern, _as_words(name))]


def _has_values(rows: Columns, name: str) -> bool:
    """The first cell usually says, which spares reading a large column."""
    return bool(rows.read(name, 0, 1).count() or rows[name].count())


def of_type(rows: Columns, kind: str) -> list[str]:
    return [
        name
        for name, dtype in rows.schema.items()
        if (dtype == pl.Date if kind == "date" else dtype.is_numeric()) and _has_values(rows, name)
    ]


def _also(guess: Guess, doubt: str) -> Guess:
    return replace(guess, doubt="; ".join(filter(None, (guess.doubt, doubt))))


def _one_of(candidates: list[str], what: str, doubt: str = "") -> Guess:
    others = f"{', '.join(candidates[1:6])} could also be {what}" * (len(candidates) > 1)
    return Guess(candidates[0], doubt or others, tuple(candidates[:1]))


def _likeness_to_a_term(rows: Columns, start: str, end: str) -> tuple[bool, float, int]:
    """Whether two dates could bound a term, the share of rows a year apart, and the hints in their names."""
    days = (rows[end] - rows[start]).dt.total_days().drop_nulls()
    hints = len(named([start], "start|begin|incep|from|effe|on_risk")) + len(
        named([end], "end|expir|to$|next|until|off_risk|fin$")
    )
    fits = int(days.is_between(0, 400 if hints < 2 else 10**7).sum()) > 0.7 * len(days)
    return fits, round(int(days.is_between(364, 366).sum()) / rows.height, 1), hints


def _time(rows: Columns) -> dict[str, Guess]:
    pairs = {pair: _likeness_to_a_term(rows, *pair) for pair in permutations(of_type(rows, "date"), 2)}
    if fitting := sorted((pair for pair in pairs if pairs[pair][0]), key=pairs.__getitem__, reverse=True):
        start, end = fitting[0]
        doubt = "" if pairs[start, end][2] == 2 else f"a term is taken to run from {start} to {end}"
        found = {"start_date": _one_of([start], "", doubt), "end_date": _one_of([end], "")}
        cancelled = [name for name in named(of_type(rows, "date"), "cancel") if name != end]
        return found | ({"cancel_date": _one_of(cancelled, "the cancellation date")} if cancelled else {})
    years = named(of_type(rows, "number"), r"^((cal|calendar|accident|policy|underwriting|uw|exposure)_?)?(year|yr)$")
    if years and names_a_policy_year(years[0]):
        return {"year": _one_of(years, "the year"), "year_is": Guess("policy", "going by the column's name")}
    return {"year": _one_of(years, "the year")} if years else {}


def _distinct_rows(rows: Columns, names: list[str]) -> int:
    """Counted by hashes, which take less memory and are near enough."""
    return rows.frame(dict.fromkeys(names)).hash_rows().n_unique()


def _id(rows: Columns, time: dict[str, Guess], shared: list[str]) -> dict[str, Guess]:
    """The fewest id-like columns that, with the start, tell rows apart."""
    when = [time[key].value for key in ("start_date", "year") if key in time]
    possible = [name for name, dtype in rows.schema.items() if dtype != pl.Date]
    distinct = {name: _distinct_rows(rows, [name]) for name in named(possible, _ID)}
    many = min(20, rows.height / 4)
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
        if _distinct_rows(rows, [*key, *when]) >= 0.99 * rows.height and (is_named or _is_a_code(rows[key[0]], shared)):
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
    name, values = candidates[0], rows[candidates[0]].cast(pl.Float64)
    if unit := unit_of(values) or _unit_by_name(name, values):
        quoted = name if re.fullmatch(r"[A-Za-z_]\w*", name) else '"{}"'.format(name.replace('"', '""'))
        return {"exposure": Guess(f"{quoted} / {unit[1]}", f"it looks like {unit[0]}", (name,))}
    found = {"exposure": _one_of(candidates, "the exposure")}
    if (values > MOST_TYPICAL).sum() > 0.05 * rows.height and not has_dates:
        found["several_risks_a_row"] = Guess(True, f"{name} is often well over a year, and is taken to be in years")
    return found


def _unit_by_name(name: str, values: pl.Series) -> tuple[str, int] | None:
    units = (unit for unit in (("months", 12), ("days", 365)) if named([name], unit[0]))
    return next(units, None) if (values > MOST_TYPICAL).sum() > len(values) / 2 else None


def policy_roles(rows: Columns, claims: Columns | None) -> dict[str, Guess]:
    time = _time(rows)
    found = _id(rows, time, [] if claims is None else claims.columns) | time | _exposure(rows, "start_date" in time)
    if premiums := sorted(named(of_type(rows, "number"), PREMIUM), key=lambda name: -rows[name].sum()):
        found["premium"] = _one_of(premiums, "the premium")
        if named(premiums[:1], "earned|annual"):
            found["premium_is"] = Guess(
                "earned" if named(premiums[:1], "earned") else "annual", "going by the column's name"
            )
    else:
        found["premium"] = Guess(None, "no column is named like a premium, and without one there is no rate change")
    if not time and (days := of_type(rows, "date")):
        doubt = f"the book is taken as undated, so it has no trend; give start_date and end_date if {days[0]} is one"
        found["exposure"] = _also(found["exposure"], doubt)
    return found


def claim_roles(rows: Columns, policies: Columns, roles: dict[str, Guess], source: str) -> dict[str, Guess]:
    term = [roles[key].value for key in ("start_date", "end_date") if key in roles]
    days = [name for name in of_type(rows, "date") if name not in term]
    later = {
        "report_date": named(days, "report|notif|declar"),
        "transaction_date": named(days, "pay|paid|transaction|booked"),
    }
    losses = [
        name
        for name in days
        if name not in (*later["report_date"], *later["transaction_date"]) and not named([name], "clos|settl|valu")
    ]
    losses.sort(key=lambda name: not named([name], "loss|occur|accident|incident|claim|surven"))
    dated = bool(losses) and bool(term or "year" in roles)
    found = {"match": _match(rows, policies, roles, dated)} | (
        {"date": _one_of(losses, "the day of the loss")} if dated else {}
    )
    money = [
        name
        for name in of_type(rows, "number")
        if name not in found["match"].columns and not named([name], _ID + "|year")
    ]
    paid, reserve, whole = (
        named(money, pattern)
        for pattern in ("paid|payment", "reserve|outstanding|provision|^os$", "incurred|amount|charge|cost|loss|total")
    )
    whole = [name for name in whole if name not in (*paid, *reserve, *named(money, "excess|deductible|recover"))]
    if not money:
        raise DataError(f"{source} has no column of amounts. Check --claims, and --decimal.")
    if paid and reserve and not whole:
        found["amount"] = Guess([paid[0], reserve[0]], "paid and reserve are added up")
    else:
        found["amount"] = _one_of(
            whole + paid or sorted(money, key=lambda name: -rows[name].sum()),
            "the cost",
            "" if whole + paid else "no column is named like a cost",
        )
    found["amount"] = _with_other_money(found["amount"], money)
    if perils := [
        name
        for name in named(rows.columns, f"{_PERIL}|type|head")
        if 1 < rows[name].n_unique() <= 20 and not named([name], "transaction|movement|payment")
    ]:
        perils.sort(key=lambda name: not named([name], _PERIL))
        doubt = "" if named(perils[:1], _PERIL) else "remove it if it is no peril"
        found["peril"] = _one_of(perils, "the peril", doubt)
    if numbers := [
        name for name in named(named(rows.columns, "claim"), _ID) if rows[name].n_unique() > min(20, rows.height / 4)
    ]:
        repeats = rows[numbers[0]].is_duplicated().any()
        found["id"] = _one_of(
            numbers, "the claim number", "rows with one number, policy, date and peril count as one claim" * repeats
        )
    return found | {
        key: _one_of(names, "that date")
        for key, names in later.items()
        if names and dated and (key == "report_date" or "id" in found)
    }


def _with_other_money(amount: Guess, money: list[str]) -> Guess:
    """No column of money is left out without a word."""
    used = amount.value if isinstance(amount.value, list) else [amount.value]
    unsaid = [name for name in money if name not in used and name not in amount.doubt.replace(",", " ").split()]
    doubt = f"{', '.join(unsaid)} may be cost too, and is left out" if unsaid else ""
    return _also(amount, doubt)


def _match(rows: Columns, policies: Columns, roles: dict[str, Guess], dated: bool) -> Guess:
    if not (ids := roles["id"].value):
        shared = [name for name in rows.columns if name in policies.columns]
        return Guess(shared, "name the columns that tell which policy a claim is for", tuple(shared))
    if all(name in rows.columns for name in ids):
        when = [
            roles[key].value
            for key in ("start_date", "end_date", "year")
            if key in roles and roles[key].value in rows.columns and not dated
        ]
        return Guess([*ids, *when], "", (*ids, *when))
    known = policies[ids[0]].cast(pl.String).implode()
    best = max(
        rows.columns,
        key=lambda name: (
            rows[name].cast(pl.String).is_in(known).sum() > rows.height / 2,
            bool(named([name], "pol|contract")),
            rows[name].n_unique(),
        ),
    )
    return Guess({best: ids[0]}, "the files name the policy differently", (best,))
