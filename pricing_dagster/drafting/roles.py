"""Guessing which columns play which part, from their names and their values."""

import re
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

import polars as pl

from pricing_dagster.errors import DataError
from pricing_dagster.ingest.settings import names_a_policy_year

c = pl.col
_ID = r"(^|_)(id|no|nb|num|number|ref|key)($|_)|^id|id$|^pol(icy)?(num|no)?$"


@dataclass(frozen=True)
class Guess:
    """A setting's value, why a person should look at it, and the columns that it uses up."""

    value: Any
    doubt: str = ""
    columns: tuple[str, ...] = ()


def named(columns: Any, pattern: str) -> list[str]:
    """The columns whose names match, once written as lower_case_words."""
    return [name for name in columns if re.search(pattern, re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", name).lower())]


def _of_type(rows: pl.DataFrame, kind: str) -> list[str]:
    return [
        name
        for name, dtype in rows.schema.items()
        if (dtype == pl.Date if kind == "date" else dtype.is_numeric()) and rows[name].count()
    ]


def _one_of(candidates: list[str], what: str, doubt: str = "") -> Guess:
    others = f"{', '.join(candidates[1:6])} could also be {what}" * (len(candidates) > 1)
    return Guess(candidates[0], doubt or others, tuple(candidates[:1]))


def _time(rows: pl.DataFrame) -> dict[str, Guess]:
    def like_a_term(pair: tuple[str, ...]) -> tuple[float, int]:
        days = (rows[pair[1]] - rows[pair[0]]).dt.total_days()
        hints = len(named(pair[:1], "start|begin|incep|from|effective")) + len(
            named(pair[1:], "end|expir|to$|next|until")
        )
        return round(int(days.is_between(0, 400).sum()) / rows.height, 1), hints

    best = max(permutations(_of_type(rows, "date"), 2), key=like_a_term, default=None)
    if best and like_a_term(best)[0] >= 0.7:
        cancelled = named(_of_type(rows, "date"), "cancel")
        found = {"start_date": _one_of([best[0]], ""), "end_date": _one_of([best[1]], "")}
        return found | ({"cancel_date": _one_of(cancelled, "the cancellation date")} if cancelled else {})
    years = named(_of_type(rows, "number"), r"^((cal|calendar|accident|policy|underwriting|uw|exposure)_?)?(year|yr)$")
    if years and names_a_policy_year(years[0]):
        return {"year": _one_of(years, "the year"), "year_is": Guess("policy", "going by the column's name")}
    return {"year": _one_of(years, "the year")} if years else {}


def _id(rows: pl.DataFrame, time: dict[str, Guess], shared: list[str]) -> dict[str, Guess]:
    """The fewest id-like columns that, with the start, tell rows apart."""
    when = [time[key].value for key in ("start_date", "year") if key in time]
    distinct = {name: rows[name].n_unique() for name in rows.columns if rows[name].dtype != pl.Date}
    candidates = [name for name in named(distinct, _ID) if distinct[name] > min(20, rows.height / 4)] or sorted(
        distinct, key=lambda name: -distinct[name]
    )[:1]
    candidates.sort(key=lambda name: (name not in shared, not named([name], "pol|contract"), -distinct[name]))
    for count in range(1, len(candidates) + 1):
        if rows.select(*candidates[:count], *when).n_unique() >= 0.99 * rows.height:
            sure = bool(named(candidates[:1], _ID))
            found = {
                "id": Guess(
                    candidates[:count], "" if sure else "no column is named like an id", tuple(candidates[:count])
                )
            }
            return found | (
                {"group": Guess(candidates[0], "rows that share it are taken to be one customer's")}
                if count > 1
                else {}
            )
    return {"id": Guess(candidates[:1], "rows repeat this id; add the column that tells them apart", tuple(candidates))}


def _exposure(rows: pl.DataFrame, has_dates: bool) -> dict[str, Guess]:
    candidates = named(_of_type(rows, "number"), r"expo|^exp|days$|^(earned_)?(years|months)$|vehicle_years|risk_years")
    if not candidates:
        return (
            {}
            if has_dates
            else {"exposure": Guess(1, "no exposure column was found, so each row counts as a whole year")}
        )
    name = candidates[0]
    median, most = rows.select(c(name).median(), most=c(name).quantile(0.99)).row(0)
    if median <= 1.5:
        return {"exposure": _one_of(candidates, "the exposure")}
    unit, divisor = ("months", 12) if most <= 25 else ("days", 365)
    quoted = name if re.fullmatch(r"[A-Za-z_]\w*", name) else '"{}"'.format(name.replace('"', '""'))
    return {"exposure": Guess(f"{quoted} / {divisor}", f"it looks like {unit}", (name,))}


def policy_roles(rows: pl.DataFrame, claims: pl.DataFrame | None) -> dict[str, Guess]:
    time = _time(rows)
    found = _id(rows, time, [] if claims is None else claims.columns) | time | _exposure(rows, "start_date" in time)
    if premiums := sorted(named(_of_type(rows, "number"), r"prem|^[gn][we]p$"), key=lambda name: -rows[name].sum()):
        found["premium"] = _one_of(premiums, "the premium")
        if named(premiums[:1], "earned|annual"):
            found["premium_is"] = Guess(
                "earned" if named(premiums[:1], "earned") else "annual", "going by the column's name"
            )
    return found


def per_policy_claims(rows: pl.DataFrame, taken: set[str], source: str) -> dict[str, Guess]:
    """A count and an amount belong together if they are zero on the same rows."""
    numbers = rows.select(c(name for name in _of_type(rows, "number") if name not in taken)).fill_null(0)
    past = named(numbers.columns, "hist|prior|previous|past")
    rare = [name for name in numbers.columns if name not in past and 0 < (numbers[name] > 0).sum() < 0.7 * rows.height]
    counts = [name for name in rare if numbers[name].dtype.is_integer() and numbers[name].quantile(0.99) <= 20]  # type: ignore[operator]
    amounts = [name for name in rare if name not in counts]

    def agreement(pair: tuple[str, str]) -> float:
        count, amount = ((numbers[name] != 0).to_numpy() for name in pair)
        return (
            (count & amount).sum() / (count | amount).sum() if (amount & ~count).sum() <= 0.02 * amount.sum() else 0.0
        )

    pairs: list[tuple[str, str]] = []
    for pair in sorted(product(counts, amounts), key=lambda pair: -agreement(pair)):
        if agreement(pair) > 0.6 and not set(pair) & {name for other in pairs for name in other}:
            pairs.append(pair)
    if not pairs:
        raise DataError(
            f"{source} has no columns that look like a claim count and its cost. Give the claims file with --claims."
        )
    doubt = "rename the perils, and remove any that is a total of the others" * (len(pairs) > 1)
    value = {"all" if len(pairs) == 1 else amount: {"count": count, "amount": amount} for count, amount in pairs}
    return {"per_policy": Guess(value, doubt, tuple(name for pair in pairs for name in pair))}


def claim_roles(rows: pl.DataFrame, policies: pl.DataFrame, roles: dict[str, Guess], source: str) -> dict[str, Guess]:
    term = [roles[key].value for key in ("start_date", "end_date") if key in roles]
    days = [name for name in _of_type(rows, "date") if name not in term]
    later = {"report_date": named(days, "report|notif"), "transaction_date": named(days, "pay|paid|transaction|booked")}
    losses = [
        name
        for name in days
        if name not in (*later["report_date"], *later["transaction_date"]) and not named([name], "clos|settl|valu")
    ]
    losses.sort(key=lambda name: not named([name], "loss|occur|accident|incident|claim"))
    dated = bool(losses) and bool(term or "year" in roles)
    found = {"match": _match(rows, policies, roles, dated)} | (
        {"date": _one_of(losses, "the day of the loss")} if dated else {}
    )
    money = [
        name
        for name in _of_type(rows, "number")
        if name not in found["match"].columns and not named([name], _ID + "|year")
    ]
    paid, reserve, whole = (
        named(money, pattern)
        for pattern in ("paid|payment", "reserve|outstanding|^os$", "incurred|amount|charge|cost|loss|total")
    )
    whole = [name for name in whole if name not in (*paid, *reserve)]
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
    if perils := [
        name for name in named(rows.columns, "peril|guarantee|cover|cause|type|head") if 1 < rows[name].n_unique() <= 20
    ]:
        found["peril"] = _one_of(perils, "the peril")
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


def _match(rows: pl.DataFrame, policies: pl.DataFrame, roles: dict[str, Guess], dated: bool) -> Guess:
    ids = roles["id"].value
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
