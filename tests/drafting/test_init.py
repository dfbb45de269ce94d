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
