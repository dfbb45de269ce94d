"""Steps from the sources to experience on one level: ingest, folds, features and losses."""

from dataclasses import replace
from functools import partial

import polars as pl

from pricing_dagster.audit.approvals import reviews
from pricing_dagster.audit.chain import read_chain
from pricing_dagster.audit.purges import is_purged
from pricing_dagster.audit.sealed import Sealed
from pricing_dagster.columns import Tabular
from pricing_dagster.errors import raise_all
from pricing_dagster.features.build import build_features
from pricing_dagster.features.probing import columns_unread
from pricing_dagster.features.schemas import FEATURE_LINEAGE, FEATURE_SPEC, FEATURES
from pricing_dagster.features.spec import fit_spec
from pricing_dagster.features.transforms import quoted_names
from pricing_dagster.folds.book import BASES
from pricing_dagster.folds.schemas import CV_FOLDS, FOLD_BLOCKS
from pricing_dagster.folds.split import make_folds
from pricing_dagster.graph.step import Context, step
from pricing_dagster.graph.tables import BOOK, CODES, PROJECTION
from pricing_dagster.ingest import schemas as ingest
from pricing_dagster.ingest.experience import Earned, earn
from pricing_dagster.ingest.extract import Extract, Uses, read_extract
from pricing_dagster.ingest.reconciliation import (
    absurd_claims,
    control_problems,
    missing_years,
    quality_problems,
    repeated_claims,
    totals_read,
)
from pricing_dagster.ingest.term_length import A_YEAR, term_months
from pricing_dagster.losses import schemas as losses
from pricing_dagster.losses.adjusted import adjust_experience
from pricing_dagster.losses.development import fit_development
from pricing_dagster.losses.history import MOST_EXTRACTS, claim_history
from pricing_dagster.losses.large import Claimants, apply_caps, fit_caps
from pricing_dagster.losses.loads import fit_loads
from pricing_dagster.losses.projection import Projection
from pricing_dagster.losses.trend import Timing, fit_trend, unfinished_year
from pricing_dagster.losses.triangles import read_triangle

Frames = tuple[Tabular, ...]
RAW = ("raw_policies", "raw_claims", "extract")


def extract_of(c: Context) -> Extract:
    s = c.settings
    uses = Uses(
        s.features.numeric,
        s.features.categorical,
        s.protected,
        None if c.transforms is None else quoted_names(c.transforms),
        partial(columns_unread, c.transforms, s.features.names),
    )
    return read_extract(c.folder, s.policies, s.claims, uses, s.valuation_date, c.quarter, c.today)


@step(
    "ingest",
    [ingest.RAW_POLICIES, ingest.RAW_CLAIMS, ingest.EXTRACT],
    [],
    ["valuation_date", "policies", "claims", "features", "protected"],
    reads_outside=True,
)
def read_sources(c: Context) -> Frames:
    read = extract_of(c)
    raise_all(read.problems)
    return read.raw_policies, read.raw_claims, read.extract


def earned_and_problems(c: Context) -> tuple[Earned, list[str]]:
    policies, claims, quality = c.table.columns("raw_policies"), c.table("raw_claims"), c.settings.data_quality
    earned = earn(
        policies,
        claims,
        c.table.row("extract"),
        c.settings.policies,
        quality,
        c.quarter,
        c.settings.folds.ibnr_buffer_months,
    )
    problems = control_problems(totals_read(policies, claims), quality.control_totals)
    sources = " and ".join(
        dict.fromkeys(
            source if isinstance(source, str) else "the query"
            for source in (c.settings.policies.source, c.settings.claims.source)
            if source
        )
    )
    found = quality_problems(earned.set_aside, earned.reconciliation, quality) or missing_years(earned.periods)
    found += repeated_claims(claims, quality.control_totals) + absurd_claims(claims, quality)
    return earned, problems + [f"{sources}: {problem}" for problem in found]


@step(
    "ingest",
    [ingest.EXPERIENCE, ingest.USED_CLAIMS, ingest.PERIODS, ingest.SET_ASIDE, ingest.RECONCILIATION],
    RAW,
    ["policies", "claims.source", "data_quality", "folds.ibnr_buffer_months"],
)
def earn_experience(c: Context) -> Frames:
    earned, problems = earned_and_problems(c)
    raise_all(problems)
    return earned.experience, earned.used_claims, earned.periods, earned.set_aside, earned.reconciliation


@step("folds", [CV_FOLDS, FOLD_BLOCKS], ["experience", "used_claims", "periods"], ["folds", "policies"])
def split_folds(c: Context) -> Frames:
    return make_folds(
        c.table.columns("experience"),
        c.table("used_claims"),
        c.table("periods"),
        c.settings.policies.time,
        c.settings.folds,
    )


# Transforms may read a look-up file of their own, so they are run every time.
@step(
    "features",
    [FEATURES, FEATURE_LINEAGE],
    ["raw_policies", "experience"],
    ["features", "protected"],
    reads_outside=True,
)
def derive_features(c: Context) -> Frames:
    return build_features(
        c.table.columns("raw_policies"),
        c.table.columns("experience"),
        c.settings.features,
        c.settings.protected,
        c.transforms,
    )


@step("features", [FEATURE_SPEC], ["features", *BOOK], ["features"])
def describe_features(c: Context) -> pl.DataFrame:
    book, names = c.table.book, c.settings.features
    rows = {basis: c.table.columns("features")[book.terms_in(book.training(basis))[0]] for basis in BASES}
    specs = {basis: fit_spec(rows[basis], names.numeric, names.categorical, names.directions) for basis in BASES}
    return FEATURE_SPEC.from_rows([{"basis": basis, "spec": spec.to_json()} for basis, spec in specs.items()])


@step("losses", [losses.SUPPLIED_TRIANGLE], [], ["losses.development.triangle"], reads_outside=True)
def read_development_triangle(c: Context) -> pl.DataFrame:
    return read_triangle(c.folder, c.settings.losses.development.triangle)


def _claimants(c: Context) -> Claimants:
    t = c.table
    specs = {basis: t.spec(basis) for basis in BASES}
    build = partial(Claimants.of, t.book, t("used_claims"), t.columns("features"), specs)
    return t.once("claimants", (*BOOK, *CODES, "used_claims"), build)


@step("losses", [losses.CAPS], [*BOOK, *CODES, "used_claims"], ["losses"])
def choose_caps(c: Context) -> pl.DataFrame:
    return fit_caps(c.table.book, c.table("used_claims"), _claimants(c), c.settings.losses)


@step("losses", [losses.CAPPED_CLAIMS], [*BOOK, *CODES, "used_claims", "caps"], ["losses"])
def cap_large_losses(c: Context) -> pl.DataFrame:
    return apply_caps(c.table("used_claims"), _claimants(c), c.table("caps"), c.settings.losses)


@step(
    "losses",
    [losses.CLAIM_HISTORY],
    [*BOOK, "extract", "raw_claims", "capped_claims"],
    ["claims"],
    reads_outside=True,
)
def compare_extracts(c: Context) -> pl.DataFrame:
    claims = c.settings.claims
    if claims.transaction_date:  # a ledger is its own history
        return losses.CLAIM_HISTORY.from_rows([])
    chain = read_chain(c.store)
    by_quarter = {
        entry.quarter: entry
        for entry in reviews(chain)
        if entry.quarter < str(c.quarter) and entry.body["settings"]["claims"]["amount"] == claims.amount
    }
    recent = list(by_quarter.values())[::-1][:MOST_EXTRACTS]
    earlier = [Sealed(c.store, entry).table for entry in recent if not is_purged(entry, chain)]
    return claim_history(c.table.book, c.table, earlier)


@step(
    "losses",
    [losses.DEVELOPMENT],
    [*BOOK, "used_claims", "capped_claims", "supplied_triangle", "claim_history"],
    ["losses"],
)
def develop_claims(c: Context) -> pl.DataFrame:
    t = c.table
    claims = t("used_claims"), t("capped_claims")
    return fit_development(t.book, *claims, t("supplied_triangle"), t("claim_history"), c.settings.losses)


def term_of(c: Context) -> float:
    """How many months a policy runs."""
    if stated := c.settings.losses.term_months:
        return stated
    has_dates = c.settings.policies.time == "dates"
    return term_months(c.table.columns("raw_policies"), c.table.book.valuation_date) if has_dates else A_YEAR


@step(
    "losses",
    [losses.TREND, losses.TREND_POINTS, losses.STEPS, losses.SEASONS],
    [*BOOK, *CODES, "raw_policies", "extract", "capped_claims", "development"],
    ["losses", "policies"],
)
def estimate_trend(c: Context) -> Frames:
    t, policies = c.table, c.settings.policies
    months = term_of(c)
    timing = Timing(months, by_year=policies.time == "year")
    if policies.by_policy_year and not t.row("extract")["dated_claims"]:
        timing = replace(timing, lag=months / 24, open_year=unfinished_year(t.book))
    coded = {basis: (t.spec(basis), t.codes(basis)) for basis in BASES}
    return fit_trend(t.book, t("capped_claims"), t("development"), coded, timing, c.settings.losses)


@step(
    "losses",
    [losses.ADJUSTED_EXPERIENCE],
    [*BOOK, "capped_claims", "development", *PROJECTION],
    ["losses.development.method"],
)
def level_experience(c: Context) -> pl.DataFrame:
    t = c.table
    method = c.settings.losses.development.method
    return adjust_experience(t.book, t("capped_claims"), t("development"), Projection.read(t), method)


@step(
    "losses",
    [losses.LARGE_LOSSES],
    [*BOOK, "caps", "capped_claims", "set_aside", "development", "adjusted_experience"],
    ["losses"],
)
def load_large_losses(c: Context) -> pl.DataFrame:
    t = c.table
    levels = t("development"), t("adjusted_experience")
    return fit_loads(t.book, t("caps"), t("capped_claims"), t("set_aside"), *levels, c.settings.losses)
