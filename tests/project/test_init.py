import numpy as np
import polars as pl
import pytest
import yaml

from tests.support import copy_of, pricing, real_book


def settings_of(folder):
    return yaml.safe_load((folder / "review.yaml").read_text(encoding="utf-8"))


def test_a_draft_maps_the_files_and_leaves_out_what_must_not_price(small_book, tmp_path):
    claimed = pl.col("policy_id").is_in(small_book.claims["policy_id"].implode())
    policies = small_book.policies.with_columns(
        flag=claimed, customer_name=pl.lit("A ") + pl.col("policy_id"), technical_price=pl.col("premium") * 0.9
    )
    policies.rename({"region": "Region: as #rated"}).write_csv(
        tmp_path / "terms.csv", separator=";", date_format="%d/%m/%Y"
    )
    small_book.claims.write_parquet(tmp_path / "losses.parquet")
    arguments = (
        "init",
        tmp_path / "motor",
        "--policies",
        tmp_path / "terms.csv",
        "--claims",
        tmp_path / "losses.parquet",
    )
    assert pricing(*arguments).status == 0
    settings = settings_of(tmp_path / "motor")
    assert {key: settings["policies"][key] for key in ("id", "start_date", "end_date", "premium")} == {
        "id": "policy_id",
        "start_date": "start_date",
        "end_date": "end_date",
        "premium": "premium",
    }
    assert [settings["claims"][key] for key in ("date", "report_date", "amount", "peril")] == [
        "loss_date",
        "reported_date",
        "incurred",
        "peril",
    ]
    assert (settings["protected"], settings["features"]["categorical"]) == (
        ["gender"],
        ["fuel", "use", "Region: as #rated"],
    )
    assert {"years_since_birth_date", "years_since_registered"} <= set(settings["features"]["numeric"])
    assert not {"flag", "technical_price", "premium"} & set(settings["features"]["numeric"])
    assert "store/" in (tmp_path / "motor/.gitignore").read_text()
    assert "The release will stop there" in " ".join(pricing("check", tmp_path / "motor", "--json").json["notes"])
    draft = (tmp_path / "motor/review.yaml").read_text()
    assert "CHECK: the release stops until something says how recent claims develop" in draft
    (tmp_path / "motor/review.yaml").write_text(draft.replace("# losses: {dev", "losses: {dev"))
    checked = pricing("check", tmp_path / "motor")
    assert (checked.status, "will stop" in checked.out) == (0, False)
    (tmp_path / "motor/review.yaml").write_text("mine")
    assert (pricing(*arguments).status, (tmp_path / "motor/review.yaml").read_text()) == (1, "mine")


@pytest.mark.parametrize(
    ("name", "claims"),
    [("pg16_fleet", 4_568), ("pg15", 19_428), ("fremotor1", 9_246), ("fremtpl2", 26_639), ("spanish_motor", 41_662)],
)
def test_each_real_book_needs_at_most_one_edited_line(name, claims, tmp_path):
    folder = copy_of(real_book(name), tmp_path / name)
    for path in (folder / "review.yaml", folder / "transforms.py"):
        path.unlink(missing_ok=True)
    assert (
        pricing(
            "init",
            folder,
            "--policies",
            next(folder.glob("policies.*")),
            *(part for path in folder.glob("claims.*") for part in ("--claims", path)),
        ).status
        == 0
    )
    (folder / "review.yaml").write_text(
        (folder / "review.yaml").read_text().replace("# data_quality: {accept", "data_quality: {accept")
    )
    checked = pricing("check", folder, "--json")
    assert (checked.status, checked.json["totals"]["claim_count"]) == (0, claims)
    features = settings_of(folder)["features"]
    assert not [
        name
        for name in features["numeric"] + features["categorical"]
        if "claim" in name.lower() or name.startswith("Prem")
    ]


def drafted(folder, policies, *more):
    """The settings, what `init` is unsure of, and what `check` finds, with no line edited."""
    if isinstance(policies, pl.DataFrame):
        policies.write_csv(folder / "terms.csv")
    source = folder / "terms.csv" if isinstance(policies, pl.DataFrame) else policies
    ran = pricing("init", folder, "--policies", source, *more, "--json")
    assert ran.status == 0, ran.out
    return settings_of(folder), " ".join(ran.json["unsure"]), pricing("check", folder, "--json").json


def terms(frequency=0.2, seed=0, **columns):
    rng = np.random.default_rng(seed)
    claims = rng.poisson(frequency, 4_000)
    own = {"zone": rng.choice(["a", "b"], 4_000), "claims": claims, "cost": claims * rng.integers(500, 3_000, 4_000)}
    return pl.DataFrame(own).with_columns(**columns)


@pytest.mark.parametrize(
    ("name", "file", "exposure", "claims", "amount", "left_out"),
    [
        ("pg17", "policies", 100_000, 14_243, 11_724_608.37, "id_vehicle"),
        ("swedish_cells", "cells", 2_383_170.08, 113_171, 560_790_681, "Insured"),
        ("eu_health", "members", 485_358.58, 157_221, 8_708_886.33, "group"),
    ],
)
def test_books_with_no_mapping_need_no_edit(name, file, exposure, claims, amount, left_out, tmp_path):
    folder = real_book(name)
    more = ("--claims", folder / "claims.parquet") if name == "pg17" else ()
    settings, _, found = drafted(tmp_path, folder / f"{file}.parquet", *more)
    totals = [found["totals"][key] for key in ("exposure", "claim_count", "claim_amount")]
    assert (found["problems"], found["set_aside"], totals) == ([], [], pytest.approx([exposure, claims, amount]))
    assert left_out not in settings["features"]["numeric"] + settings["features"]["categorical"]


def test_no_column_of_money_leaves_silently(tmp_path):
    fire = terms(0.005, 1)
    rows = terms(fire_claims=fire["claims"], fire_cost=fire["cost"], legal_fee=terms(0.1, 2)["cost"])
    rows = rows.with_row_index("policy_id")
    settings, unsure, found = drafted(tmp_path, rows)
    assert (set(settings["claims"]["per_policy"]), "legal_fee may be cost" in unsure) == ({"cost", "fire_cost"}, True)
    assert found["totals"]["claim_amount"] == rows["cost"].sum() + fire["cost"].sum()


def test_a_file_with_no_id_and_with_recoveries_on_claim_free_rows(tmp_path):
    row = pl.int_range(pl.len())
    rows = terms(
        Male=row % 2, value=row * 37 + 5_000, part=pl.when(row % 3 == 0).then(pl.lit("Test")).otherwise(pl.lit("Train"))
    )
    rows = rows.with_columns(cost=pl.when(pl.col("claims") == 0, row % 10 == 0).then(-150).otherwise("cost"))
    settings, _, found = drafted(tmp_path, rows)
    assert (settings["policies"]["id"], settings["protected"], found["problems"]) == ([], ["Male"], [])
    assert (settings["features"]["numeric"], settings["features"]["categorical"]) == (["value"], ["zone"])
    assert (found["totals"]["policies"], found["totals"]["claim_amount"]) == (4_000, rows["cost"].sum())


def test_a_file_with_no_id_does_not_take_its_costs_for_one(tmp_path):
    settings, _, found = drafted(tmp_path, rows := terms())
    assert (settings["policies"]["id"], found["totals"]["claim_amount"]) == ([], rows["cost"].sum())


def test_recoveries_on_claim_free_rows_hide_no_cost(tmp_path):
    row = pl.int_range(pl.len())
    rows = terms(policy_id=row, cost=pl.when(pl.col("claims") == 0, row % 10 == 0).then(-150).otherwise("cost"))
    assert drafted(tmp_path, rows)[2]["totals"]["claim_amount"] == rows["cost"].sum()


def test_male_is_protected_and_a_train_and_test_label_is_no_feature(tmp_path):
    row = pl.int_range(pl.len())
    part = pl.when(row % 3 == 0).then(pl.lit("Test")).otherwise(pl.lit("Train"))
    settings, _, _ = drafted(tmp_path, terms(policy_id=row, Male=row % 2, part=part))
    assert (settings["protected"], settings["features"]["categorical"]) == (["Male"], ["zone"])


def test_policy_years_are_exposure_and_no_leak(tmp_path):
    settings, _, _ = drafted(tmp_path, real_book("eu_health") / "members.parquet")
    assert settings["policies"]["exposure"] == "policy_years"


def test_claims_are_matched_on_their_whole_key(tmp_path):
    row = pl.int_range(pl.len())
    rows = terms(id_client=pl.format("A{}", row // 2), id_vehicle=pl.format("V{}", row % 2))
    rows = rows.with_columns(id_policy=pl.format("{}-{}", "id_client", "id_vehicle"))
    claims = rows.filter(pl.col("claims") > 0).select("id_client", "id_vehicle", "cost")
    claims.write_csv(tmp_path / "losses.csv")
    settings, _, found = drafted(tmp_path, rows.drop("claims", "cost"), "--claims", tmp_path / "losses.csv")
    assert settings["claims"]["match"] == ["id_client", "id_vehicle"]
    assert (found["set_aside"], found["totals"]["claim_amount"]) == ([], rows["cost"].sum())


def test_a_file_with_no_claims_is_drafted_and_marked(tmp_path):
    assert "draft again with --claims" in drafted(tmp_path, terms().select("zone", age=pl.int_range(pl.len()) % 60))[1]


def test_personal_details_are_no_features(tmp_path):
    number = pl.int_range(pl.len()) % 300
    personal = {"Forename": "Name{}", "street": "S{}", "line_1": "{} Example Road", "contact": "{}@example.com"}
    columns = {name: pl.format(form, number) for name, form in personal.items()}
    settings, _, _ = drafted(tmp_path, terms(policy_id=pl.int_range(pl.len()), **columns))
    assert settings["features"]["categorical"] == ["zone"]


@pytest.mark.parametrize("own", [[], ["mine"]])
def test_git_ignores_the_data_and_the_store(own, tmp_path):
    if own:
        (tmp_path / ".gitignore").write_text("\n".join(own))
    drafted(tmp_path, terms(policy_id=pl.int_range(pl.len())))
    assert {*own, "store/", "/terms.csv"} - set((tmp_path / ".gitignore").read_text().splitlines()) == set()


def test_parts_of_words_and_a_quote_date_take_no_role(tmp_path):
    row = pl.int_range(pl.len())
    start = pl.date(2022, 1, 1) + pl.duration(days=row % 1_000)
    rows = terms(policy_id=row, quoted=start - pl.duration(days=9), day_1=start, day_2=start.dt.offset_by("1y"))
    rows = rows.with_columns(
        expense_ratio=0.3 + row % 3 / 100, premises_value=row % 70 * 1e4, prénom=pl.format("N{}", row % 30)
    )
    claims = rows.filter(pl.col("claims") > 0).select(
        "policy_id", loss_date="day_1", paid="cost", reserve=50.5, alae=7.5
    )
    claims.write_csv(tmp_path / "losses.csv")
    settings, unsure, found = drafted(tmp_path, rows.drop("claims", "cost"), "--claims", tmp_path / "losses.csv")
    assert [settings["policies"].get(key) for key in ("start_date", "end_date", "exposure", "premium")] == [
        "day_1",
        "day_2",
        None,
        None,
    ]
    assert (settings["claims"]["amount"], settings["features"]["categorical"]) == (["paid", "reserve"], ["zone"])
    assert ("alae may be cost" in unsure, "like a premium" in unsure, found["totals"]["exposure"]) == (
        True,
        True,
        4_000,
    )
