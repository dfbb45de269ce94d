"""Gates on whether the test was a fair one: the split, the scoring path and leaks."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from pricing_dagster.arrays import Floats, Ints, total_by
from pricing_dagster.features.build import file_columns
from pricing_dagster.features.spec import Feature
from pricing_dagster.governance.evidence import Evidence
from pricing_dagster.governance.verdicts import Result
from pricing_dagster.metrics import gini

DETERMINES = 0.75  # of a perfect ranking of claimants
_SAMPLE = 20_000


def out_of_time(evidence: Evidence) -> Iterator[Result]:
    fold = evidence.book.cv_folds.row(-1, named=True)
    is_later = fold["split"] == "out_of_time" and fold["train_end"] < fold["valid_start"]
    finding = (
        f"The holdout, {fold['valid_start']} to {fold['valid_end']}, follows all training."
        if is_later
        else fold["note"]
    )
    yield Result("out_of_time", "pass" if is_later else "fail", finding)


def split_overlap(evidence: Evidence) -> Iterator[Result]:
    book, shared = evidence.book, 0
    group, day = book.experience["group"].to_numpy(), book.experience["from_date"]
    for (_, train, valid), split in zip(book.folds(), book.cv_folds["split"], strict=True):
        trained, validated = train[book.block], valid[book.block]
        if split == "by_group":
            shared += int((np.bincount(group, trained)[group[validated]] > 0).sum())
        else:
            shared += int((day.filter(trained) >= day.filter(validated).min()).sum())
    finding = (
        f"{shared:,} rows share a group or a period with the other side of their fold."
        if shared
        else "No row or group is on both sides of a fold."
    )
    yield Result("split_overlap", "fail" if shared else "pass", finding, shared, 0)


def train_serve_skew(evidence: Evidence) -> Iterator[Result]:
    """Price some of the book's own rows as quotes, from the stored models, together and alone."""
    released = evidence.predictions.where("basis", "release")
    stored = released[np.arange(0, released.height, released.height // 90 + 1)].frame(["policy_row", "pure_premium"])
    rows = file_columns(evidence.raw_policies, stored["policy_row"])
    served = np.r_[evidence.scorer.score(rows)["pure_premium"], evidence.scorer.score(rows[-1:])["pure_premium"]]
    gap = float(np.abs(served / np.r_[stored["pure_premium"], stored["pure_premium"][-1]] - 1).max())
    finding = (
        f"Quotes differ from the review's own prices by up to {gap:.2%}."
        if gap > 1e-9
        else "Quotes get the review's own prices."
    )
    yield Result("train_serve_skew", "pass" if gap <= 1e-9 else "fail", finding, gap, 1e-9)


def leakage(evidence: Evidence) -> Iterator[Result]:
    release, book = evidence.release, evidence.book
    trained = book.by_term(book.exposure, book.holdout) == 0
    perfect = gini(
        release.count[~trained], release.count[~trained] / release.exposure[~trained], release.exposure[~trained]
    )
    found, strongest = [], 0.0
    for index, feature in enumerate(release.models.spec.features):
        power, never = predicts_claims(release.codes[index], feature.size, release.count, release.exposure, trained)
        strongest = max(strongest, power / max(perfect, 1e-9))
        if power > DETERMINES * perfect > 0 and release.count[~trained].sum() >= 30:
            found.append((feature.name, f"It alone ranks claimants {power / perfect:.0%} as well as the outcome does."))
        elif never is not None:
            found.append(
                (
                    feature.name,
                    f"No term with the value {feature.labels[never]} ever has a claim, though hundreds would be "
                    "expected.",
                )
            )
        elif feature.is_numeric and (why := _copies_money(evidence, index, feature)):
            found.append((feature.name, why))
    yield from (Result("leakage", "fail", why, subject=name) for name, why in found)
    if not found:
        yield Result(
            "leakage",
            "pass",
            f"The strongest feature ranks claimants {strongest:.0%} as well as the outcome does.",
            strongest,
            DETERMINES,
        )


def predicts_claims(
    codes: Ints, size: int, count: Floats, exposure: Floats, trained: np.ndarray
) -> tuple[float, int | None]:
    """A feature's own Gini on the holdout, and a common value of it under which no claim ever occurs."""
    learned, learned_years, claims, years = (
        total_by(codes, values * side, size) for side in (trained, ~trained) for values in (count, exposure)
    )
    mean = count.sum() / exposure.sum()
    barren = np.where(learned + claims == 0, (learned_years + years) * mean, 0)
    power = gini(claims, (learned + 1) / (learned_years + 1 / mean), years)
    return power, int(barren.argmax()) if barren.max() >= 200 else None


def _correlation(first: Floats, second: Floats) -> float:
    """Of ranks, and 0 where either side does not vary."""
    ranks = pl.DataFrame({"a": first, "b": second}).select(pl.corr("a", "b", method="spearman")).item()
    return abs(ranks) if ranks is not None and np.isfinite(ranks) else 0.0


def _copies_money(evidence: Evidence, index: int, feature: Feature) -> str | None:
    release = evidence.release
    claimed = np.flatnonzero(release.amount > 0)[:_SAMPLE]
    if (
        len(claimed) >= 100
        and _correlation(release.codes[index, claimed].astype(float), release.amount[claimed]) > 0.95
    ):
        return "It all but gives the cost of a term's claims."
    if len(feature.points) < 30:
        return None
    at = slice(None, None, len(release.terms) // _SAMPLE + 1)
    codes, values = release.codes[:, at], release.codes[index, at].astype(float)
    if (
        evidence.rates is not None
        and max(_correlation(values, evidence.rates[at] * scale) for scale in (1, release.exposure[at])) > 0.98
    ):
        return "It is all but the premium, so the model would copy today's prices."
    if _correlation(values, release.prices.pure_premium[at]) > 0.85 and _is_a_formula(
        np.r_[np.median(feature.points), feature.points][codes[index]], np.delete(codes, index, axis=0)
    ):
        return "It is made from several other features and all but sets the price, as a technical premium does."
    return None


def _is_a_formula(values: Floats, others: Ints) -> bool:
    """Whether the other features together explain nine tenths of it, and no one of them nearly does."""
    left = np.log(values) if values.min() > 0 else values.copy()
    left -= left.mean()
    whole = float(left @ left)
    usable = [codes for codes in others if 20 * len(np.unique(codes)) < len(codes)]

    def means(codes: Ints) -> Floats:
        return np.asarray((np.bincount(codes, left) / np.maximum(np.bincount(codes), 1))[codes])

    alone = max((float(left @ means(codes)) for codes in usable), default=0.0)
    for codes in usable * 4:
        left -= means(codes)
    return float(left @ left) < 0.15 * whole and alone < 0.8 * whole
