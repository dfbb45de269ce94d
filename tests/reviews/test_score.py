import subprocess
import sys
from dataclasses import replace
from decimal import Decimal

import polars as pl
import pytest

from pricing_dagster.reviews.score_files import score_file
from pricing_dagster.stages.ingest import sources
from simulation.books import edit_settings
from tests.support import pricing, write_files

c = pl.col
COLUMNS = ["policy_id", "frequency", "severity", "pure_premium", "severity_lower", "severity_upper", "referral"]


def score(review, source, out, *options):
    return pricing("score", review.folder, source, "--out", out, "--review", review.review_id, *options)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_row_out_for_each_row_in_and_in_order(ending, review, small_book, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PART_ROWS", 5_000)
    quotes = small_book.policies.drop("premium", "gender", "end_date").sample(fraction=1, shuffle=True, seed=0)
    quotes.write_parquet(tmp_path / "quotes.parquet")
    ran = score(review, tmp_path / "quotes.parquet", out := tmp_path / f"out.{ending}")
    prices = pl.read_csv(out) if ending == "csv" else pl.read_parquet(out)
    assert (review.review_id in ran.err, review.results["priced_date"] in ran.err, prices.columns[:7]) == (
        True,
        True,
        COLUMNS,
    )
    assert prices["policy_id"].equals(quotes["policy_id"])
    assert prices.select(
        c("pure_premium") == c("frequency") * c("severity"),
        (c("severity_lower") < c("severity")) & (c("severity") < c("severity_upper")),
    ).min().row(0) == (True, True)
    assert prices["pure_premium"].equals(review.score(quotes)["pure_premium"])


def test_one_row_alone_gets_the_numbers_that_it_gets_in_the_batch(review, small_book):
    batch = review.score(small_book.policies, by_peril=True)
    for row in (0, 17, small_book.policies["annual_km"].is_null().arg_max(), small_book.policies.height - 1):
        assert review.score(pl.DataFrame(small_book.policies[row].to_dicts()), by_peril=True).equals(batch[row])


def test_perils_add_up_and_factors_multiply(review, small_book):
    quotes = small_book.policies.head(200)
    prices, factors = review.score(quotes, by_peril=True), review.explain(quotes)
    by_peril = sum(
        prices[f"{peril}_frequency"] * prices[f"{peril}_severity"] for peril in ("damage", "glass", "injury")
    )
    for total in (by_peril.to_numpy(), factors.drop("policy_id", "pure_premium").to_numpy().prod(axis=1)):
        assert total == pytest.approx(prices["pure_premium"].to_numpy(), rel=1e-9)


def test_what_the_book_never_showed_is_referred(review, small_book):
    quote = small_book.policies.filter(~review.score(small_book.policies)["referral"]).head(1)
    odd = pl.concat(
        [
            quote,
            quote.with_columns(region=pl.lit("Atlantis")),
            quote.with_columns(vehicle_value=9e6),
            quote.with_columns(use=pl.lit(None, pl.String)),
        ]
    )
    assert review.score(odd)["referral_reason"].to_list() == [
        None,
        "unseen region",
        "unseen vehicle_value",
        "unseen use",
    ]


def test_intervals_that_failed_are_withheld(review, small_book):
    prices = replace(review.scorer, verdict="fail").score(small_book.policies.head(5))
    assert prices.select(
        "severity_lower", "severity_upper", "annual_loss_upper", "interval_verdict"
    ).unique().rows() == [(None, None, None, "fail")]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda rows: rows.rename({"birth_date": "birthdate"}),
            "need the column 'birth_date', which quotes.csv does not have. Add it. Did you mean 'birthdate'?",
        ),
        (
            lambda rows: rows.with_columns(region=c("region").str.slice(0, 1)),
            "Feature 'region' holds a value the model never saw on 100%",
        ),
        (
            lambda rows: rows.with_columns(power_kw=pl.lit("fast")),
            "quotes.csv: column 'power_kw' holds 'fast' in row 1",
        ),
    ],
)
def test_bad_rows_give_one_message_and_leave_the_old_output(spoil, message, review, small_book, tmp_path):
    spoil(small_book.policies.head(150)).write_csv(tmp_path / "quotes.csv")
    (out := tmp_path / "out.csv").write_text("earlier")
    ran = score(review, tmp_path / "quotes.csv", out)
    assert (ran.status, message in ran.err, out.read_text(), len(list(tmp_path.iterdir()))) == (1, True, "earlier", 2)


def test_no_rows_and_ids_that_look_like_formulas(review, small_book, tmp_path):
    for ids in ([], ["=1+1", "-5"]):
        small_book.policies.head(len(ids)).with_columns(policy_id=pl.Series(ids, dtype=pl.String)).write_csv(
            tmp_path / "quotes.csv"
        )
        assert score(review, tmp_path / "quotes.csv", tmp_path / "out.csv").status == 0
        assert (
            pl.read_csv(tmp_path / "out.csv", infer_schema=False)["policy_id"].to_list() == ["'=1+1", "-5"][: len(ids)]
        )


def test_wrong_usage_exits_2(review, tmp_path):
    assert score(review, review.folder / "policies.parquet", tmp_path / "out.xlsx").status == 2
    assert pricing("run", review.folder, "--quarter", "soon").status == 2


def test_help_and_score_load_no_dagster_or_mlflow(review, tmp_path):
    for arguments, unwanted in (
        (["--help"], {"polars", "numpy"}),
        (
            [
                "score",
                review.folder,
                review.folder / "policies.parquet",
                "--out",
                tmp_path / "o.csv",
                "--review",
                "latest",
            ],
            set(),
        ),
    ):
        ran = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "pricing_dagster", *arguments],
            capture_output=True,
            text=True,
            check=True,
        )
        loaded = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
        assert "click" in loaded
        assert not loaded & {"dagster", "mlflow", "optuna", "pandera", *unwanted}


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("quotes/a.csv", "motor/claims.csv"),
        ("quotes/a.csv", "motor/store/../policies.parquet"),
        ("quotes/a.csv", "link.csv"),
        ("quotes/a.csv", "motor/store/tables/features/new.parquet"),
        ("quotes/a.csv", "motor/reviews/new.csv"),
        ("quotes/a.csv", "motor/triangles/2024Q1.csv"),
        ("quotes/a.csv", "other/claims.csv"),
        ("quotes/a.csv", "motor/lookup.csv"),
        ("quotes/*.csv", "quotes/a.csv"),
        ("quotes/*.csv", "quotes/new.csv"),
        ("quotes/**/*.csv", "quotes/deep/new.csv"),
    ],
)
def test_nothing_that_is_read_or_kept_is_written_over(source, out, project, small_book, tmp_path):
    edit_settings(project.folder, {"losses.development.triangle": "triangles/{quarter}.csv"})
    (project.folder / "lookup.csv").write_text("mine")
    with (project.folder / "transforms.py").open("a") as file:
        file.write("\nLOOKUP = 'lookup.csv'")
    write_files(tmp_path / "other", {"claims": {"source": "claims.csv"}}, claims_csv="theirs")
    write_files(tmp_path / "quotes", {}, a_csv=small_book.policies.head(3))
    (tmp_path / "link.csv").symlink_to(project.folder / "claims.csv")
    out = tmp_path / out
    before = out.exists() and out.read_bytes()
    ran = pricing("score", project.folder, tmp_path / source, "--out", out)
    assert (ran.status, "Name another file" in ran.err, out.exists() and out.read_bytes()) == (1, True, before)
    assert pricing("score", project.folder, tmp_path / source, "--out", project.folder / "prices.csv").status == 0


def test_ids_come_back_as_they_were_given(review, small_book, tmp_path):
    quotes = small_book.policies.head(4)
    ids = ["NA", "-A1", "null", "+44 20"]
    quotes.with_columns(policy_id=pl.Series(ids)).write_csv(tmp_path / "quotes.csv")
    assert score(review, tmp_path / "quotes.csv", tmp_path / "out.csv").status == 0
    assert pl.read_csv(tmp_path / "out.csv", infer_schema=False)["policy_id"].to_list() == ids
    long = pl.Series("policy_id", [Decimal(10**30 + row) for row in range(4)], pl.Decimal(38, 0))
    assert review.score(quotes.with_columns(long))["policy_id"].to_list() == long.to_list()


def test_an_id_column_may_be_named_like_a_formula_or_a_result(review, small_book, tmp_path):
    quotes = small_book.policies.head(2).with_columns(pl.lit("a").alias("=id()"), frequency=pl.lit("monthly"))
    quotes.write_parquet(tmp_path / "quotes.parquet")
    scorer = replace(review.scorer, ids=["=id()", "frequency"])
    score_file(scorer, str(tmp_path / "quotes.parquet"), {}, tmp_path / "out.csv", False, False)
    assert (tmp_path / "out.csv").read_text().startswith("'=id(),id_frequency,frequency,")
