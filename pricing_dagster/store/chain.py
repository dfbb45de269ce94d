"""Audit records, each holding the hash of the one before."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, cast, get_args

from pricing_dagster.core.errors import StoreError
from pricing_dagster.core.schema import Table, integer, text
from pricing_dagster.store import delta
from pricing_dagster.store.hashing import json_hash
from pricing_dagster.store.records import DecisionRecord, Kind, PurgeRecord, ReviewRecord
from pricing_dagster.store.store import FORMAT, AssetVersion, DamageError, Store

AUDIT_RECORD = Table(
    "audit_record",
    "Append-only: each sealed review, approval, withdrawal and purge, chained by hash.",
    {
        "sequence": integer("The record's place in the chain, from 1.", least=1),
        "kind": text("What happened.", one_of=get_args(Kind)),
        "review_id": text("The review, and empty for a purge."),
        "quarter": text("Its valuation quarter, or the first that a purge kept."),
        "recorded_at": text("When, in UTC."),
        "record": text(
            "JSON. For a review: every asset's version and hash, the settings, transforms, libraries and results."
        ),
        "previous_hash": text("The hash of the record before."),
        "hash": text("SHA-256 of the other columns."),
    },
    key=("sequence",),
)
CHAIN = "chain"  # in place of a quarter, on the ledger rows that witness each record
_FIRST_PREVIOUS_HASH = "0" * 64
_HARMLESS_OPERATIONS = {"CREATE TABLE", "OPTIMIZE", "VACUUM START", "VACUUM END"}


@dataclass(frozen=True)
class Entry:
    """A row of `audit_record`."""

    sequence: int
    kind: Kind
    review_id: str
    quarter: str
    recorded_at: str
    record: str
    previous_hash: str
    hash: str

    @property
    def body(self) -> dict[str, Any]:
        """The record, of whatever kind."""
        return dict(json.loads(self.record))

    @property
    def as_review(self) -> ReviewRecord:
        return cast(ReviewRecord, self.body)

    @property
    def as_decision(self) -> DecisionRecord:
        return cast(DecisionRecord, self.body)

    @property
    def as_purge(self) -> PurgeRecord:
        return cast(PurgeRecord, self.body)

    @property
    def own_hash(self) -> str:
        return json_hash({name: value for name, value in vars(self).items() if name != "hash"})


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _broken(what: str) -> DamageError:
    return DamageError(
        AUDIT_RECORD.name,
        f"The audit chain is broken: {what}. Restore the store from a backup, and compare its head with the one "
        "you kept.",
    )


def read_chain(store: Store) -> list[Entry]:
    """Every record, oldest first, once the chain is seen to be whole."""
    return _read(store)[0]


def _read(store: Store) -> tuple[list[Entry], Any]:
    # The ledger is read first: a record is appended before its ledger row, so a run in progress cannot look like a
    # loss.
    witnessed = store.versions(CHAIN)
    try:
        with delta.reporting("read the audit records", "a file of them is missing or damaged"):
            table = delta.open_table(store.uri(AUDIT_RECORD.name))
            entries = [Entry(**row) for row in delta.scan(table).sort("sequence").collect().to_dicts()] if table else []
            history = list(table.history()) if table else []
    except (StoreError, TypeError) as error:
        raise DamageError(AUDIT_RECORD.name, str(error)) from None
    _check_links(entries)
    _check_nothing_removed(entries, witnessed, history)
    known_formats = tuple(f'{{"format": {number},' for number in range(1, FORMAT + 1))
    for entry in entries:
        if not entry.record.startswith(known_formats):
            raise StoreError(f"Review {entry.review_id} was recorded by a newer release. Upgrade pricing_dagster.")
    return entries, table


def _check_links(entries: list[Entry]) -> None:
    previous = None
    for sequence, entry in enumerate(entries, 1):
        if entry.sequence != sequence:
            raise _broken(f"record {sequence} was removed, before review {entry.review_id}")
        if entry.hash != entry.own_hash:
            raise _edited(entry)
        # A record that was edited and hashed again no longer matches the next one's link to it.
        if entry.previous_hash != (previous.hash if previous else _FIRST_PREVIOUS_HASH):
            raise _edited(previous or entry)
        previous = entry


def _edited(entry: Entry) -> DamageError:
    return _broken(f"record {entry.sequence}, of review {entry.review_id}, was edited")


def _check_nothing_removed(entries: list[Entry], witnessed: list[AssetVersion], history: list[dict[str, Any]]) -> None:
    """Delta's `history` must show only appends, and every record that the ledger `witnessed` must still be there."""
    problems = []
    for commit in history:
        operation = commit.get("operation")
        if operation not in _HARMLESS_OPERATIONS and commit.get("operationParameters", {}).get("mode") != "Append":
            problems.append(f"Delta version {commit.get('version')} of audit_record is a {operation} and not an append")
            break
    hashes = {entry.hash for entry in entries}
    for witness in witnessed:
        if witness.content_hash not in hashes:
            review_id = witness.inputs["review"]["review_id"]
            problems.append(f"record {witness.rows}, of review {review_id}, was removed or replaced")
            break
    if problems:
        raise _broken("; ".join(problems))


def append(
    store: Store, kind: Kind, review_id: str, quarter: str, body: Callable[[list[Entry]], Mapping[str, Any]]
) -> tuple[Entry, int]:
    """Add a record, made from the chain as it then stands, and return it with its Delta version.

    A commit can land and its reply be lost, so one that is found there on a later try is not made again.
    """
    tried: set[str] = set()

    def attempt() -> tuple[Entry, int]:
        delta.ensure_table(store.uri(AUDIT_RECORD.name), AUDIT_RECORD.from_rows([]), {"delta.appendOnly": "true"})
        entries, table = _read(store)
        for entry in entries:
            is_sealed_already = kind == entry.kind == "review" and entry.review_id == review_id
            if entry.hash in tried or is_sealed_already:
                return entry, table.version()
        record = json.dumps({"format": FORMAT, **body(entries)}, allow_nan=False)
        fields = {
            "sequence": len(entries) + 1,
            "kind": kind,
            "review_id": review_id,
            "quarter": quarter,
            "recorded_at": now(),
            "record": record,
            "previous_hash": entries[-1].hash if entries else _FIRST_PREVIOUS_HASH,
        }
        row = AUDIT_RECORD.from_rows([fields | {"hash": json_hash(fields)}])
        AUDIT_RECORD.validate(row)
        tried.add(row["hash"][0])
        return Entry(**row.row(0, named=True)), delta.commit(store.uri(AUDIT_RECORD.name), table, row, "append")

    with delta.reporting("write the audit record"):
        store.prepare_to_write()
        entry, version = delta.retrying(attempt)
    # A chain cannot show that its end was cut off. The ledger, a separate table, can.
    witness = AssetVersion(
        asset=AUDIT_RECORD.name,
        quarter=CHAIN,
        delta_version=version,
        content_hash=entry.hash,
        rows=entry.sequence,
        inputs={"review": {"review_id": review_id, "quarter": quarter, "kind": kind}},
        settings_hash="",
        code_hash="",
        dagster_run_id=None,
        mlflow_run_id=None,
        written_at=entry.recorded_at,
    )
    store.log([witness])
    return entry, version
