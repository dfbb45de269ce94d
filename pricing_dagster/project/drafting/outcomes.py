"""Finding the claim counts and costs among a policy file's own columns."""

from itertools import product

import numpy as np

from pricing_dagster.core.arrays import Floats
from pricing_dagster.core.columns import Columns
from pricing_dagster.project.drafting.guesses import MONEY, Guess, named, of_type

_PAST = "hist|prior|previous|past"
_COUNT = r"claims?$|count|(^|_)(n|nb|no|num|number)($|_)"
_STRAY = 0.02  # of the rows with a cost may have no claim
_MOST_CLAIMS = 20  # on the median row that has any, unless the column is named like a count
_LEAST_AGREEMENT = 0.6
_RARE = 0.7  # a column that is above 0 on fewer of the rows may hold claims, whatever its name


def _agreement(count: Floats, amount: Floats) -> float:
    """Of the rows with a claim or a cost, the share with both. A recovery may be for an earlier year's claim."""
    has_claim = count > 0
    has_cost = amount > 0
    if not has_cost.any() or (has_cost & ~has_claim).sum() > _STRAY * has_cost.sum():
        return 0.0
    if amount[has_cost].mean() <= 2 * count[has_claim].mean():
        return 0.0  # another count
    return float((has_claim & (amount != 0)).sum() / (has_claim | has_cost).sum())


def per_policy_claims(rows: Columns, taken: set[str]) -> dict[str, Guess]:
    """A count and an amount belong together if they are zero on the same rows. Where few are zero, names must agree."""
    free = [name for name in of_type(rows, "number") if name not in taken and not named([name], _PAST)]
    numbers = {name: rows[name].fill_null(0).to_numpy() for name in free if (rows[name] > 0).any()}
    rare = [name for name, cells in numbers.items() if (cells > 0).sum() < _RARE * rows.height]
    counts = [
        name
        for name, cells in numbers.items()
        if (cells == np.floor(cells)).all()
        and (named([name], _COUNT) or (name in rare and np.median(cells[cells > 0]) <= _MOST_CLAIMS))
    ]
    amounts = [name for name in numbers if name in rare or named([name], MONEY)]
    scores = {pair: _agreement(*(numbers[name] for name in pair)) for pair in product(counts, amounts)}
    pairs: list[tuple[str, str]] = []
    for pair in sorted(
        scores, key=lambda pair: (-scores[pair], not named(pair[:1], _COUNT), not named(pair[1:], MONEY))
    ):
        if scores[pair] > _LEAST_AGREEMENT and not set(pair) & {name for other in pairs for name in other}:
            pairs.append(pair)
    if not pairs:
        pairs = list(product(named(counts, "claim"), named(amounts, MONEY)))[:1]
    if not pairs:
        doubt = "no columns look like a claim count and its cost; name them, or draft again with --claims"
        return {"per_policy": Guess({"all": {"count": "CLAIM_COUNT", "amount": "CLAIM_COST"}}, doubt)}
    used = [name for pair in pairs for name in pair]
    unused = [name for name in named(amounts, MONEY) if name not in used and name in rare]
    doubts = {
        "rename the perils, and remove any that is a total of the others": len(pairs) > 1,
        "the count and the cost often disagree on which rows have a claim": scores[pairs[0]] <= _LEAST_AGREEMENT,
        f"{', '.join(unused)} may be cost too, and is in no peril": bool(unused),
    }
    value = {"all" if len(pairs) == 1 else amount: {"count": count, "amount": amount} for count, amount in pairs}
    doubt = "; ".join(words for words, applies in doubts.items() if applies)
    return {"per_policy": Guess(value, doubt, (*used, *unused))}
