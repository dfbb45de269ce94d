import pytest

from tests.support import pricing

SHARED = "store: s3://bucket/motor\ndagster_url_env: ONE\nmlflow_url_env: TWO\n"


@pytest.mark.parametrize(
    ("text", "command", "words"),
    [
        ("stor: s3://bucket/motor", "reviews", "Did you mean 'store'?"),
        ("store: /mnt/motor", "reviews", "store: it must be s3://BUCKET/FOLDER"),
        ("store: s3://key:hunter2@bucket/motor", "reviews", "store: it must be s3://BUCKET/FOLDER"),
        ("dagster_url_env: postgresql://me:hunter2@host/db", "reviews", "dagster_url_env"),
        ("broker_url_env: REDIS", "reviews", "also needs store and dagster_url_env and mlflow_url_env"),
        ("store: s3://bucket/motor", "reviews", "would be left behind"),
        ("dagster_url_env: UNSET_URL", "run", "Set it to a URL that starts with postgresql+psycopg2://"),
        ("dagster_url_env: ONE\nmlflow_url_env: ONE", "run", "give the same database"),
        ("", "reviews", "has no settings"),
        ("concurrent_runs: 2", "worker", "needs deployment.yaml"),
        (SHARED + "broker_url_env: THREE", "worker", "starts with redis://"),
    ],
)
def test_a_mistake_is_one_message_that_holds_no_secret(text, command, words, project, monkeypatch):
    for name in ("ONE", "TWO", "THREE"):
        monkeypatch.setenv(name, f"postgresql+psycopg2://me:hunter2@127.0.0.1/{name}")
    (project.folder / "deployment.yaml").write_text(text)
    ran = pricing(command, project.folder)
    assert (ran.status, words in ran.err, "hunter2" in ran.err) == (1, True, False), ran.err


def test_a_misnamed_file_is_not_ignored(project):
    (project.folder / "deployment.yml").write_text("store: s3://bucket/motor")
    assert "Rename it to deployment.yaml" in pricing("reviews", project.folder).err
