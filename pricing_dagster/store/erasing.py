"""Erasing old versions of a Delta table for good: their files, and the values that its log quotes from them."""

import json
import time
from collections.abc import Collection
from typing import Any

from pricing_dagster.store import places

_ABANDONED = 24 * 3_600  # seconds. A newer file that no commit names may belong to a run in progress.


def _without_values(actions: list[dict[str, Any]]) -> bytes:
    """A commit's statistics may give each column's least and greatest value, in plain text."""
    for action in actions:
        for details in (action[kind] for kind in ("add", "remove") if action.get(kind, {}).get("stats")):
            details["stats"] = json.dumps({"numRecords": json.loads(details["stats"])["numRecords"]})
    return "\n".join(map(json.dumps, actions)).encode()


def last_settled_version(uri: str) -> int:
    """The latest that is too old to belong to a run in progress."""
    log = places.listed(f"{uri}/_delta_log")
    stems = (name.removesuffix(".json") for name, written in log.items() if time.time() - written > _ABANDONED)
    return max((int(stem) for stem in stems if stem.isdigit()), default=0)


def erase(uri: str, versions: Collection[int]) -> None:
    """Each write is a whole version, so no file is shared with one that stays. It is safe to repeat."""
    stored, log = places.listed(uri), places.listed(f"{uri}/_delta_log")
    # Checkpoints copy the statistics. Every commit is kept, so a table opens without them.
    places.remove([f"{uri}/_delta_log/{name}" for name in log if name == "_last_checkpoint"])
    places.remove([f"{uri}/_delta_log/{name}" for name in log if ".checkpoint." in name])
    version_of: dict[str, int] = {}
    for name in (name for name in log if name.removesuffix(".json").isdigit()):
        commit = places.read(f"{uri}/_delta_log/{name}")
        actions = [json.loads(line) for line in commit.splitlines() if line.strip()]
        version_of |= {action["add"]["path"]: int(name.removesuffix(".json")) for action in actions if "add" in action}
        if b"minValues" in commit:
            places.write(f"{uri}/_delta_log/{name}", _without_values(actions))
    abandoned = (
        name for name, written in stored.items() if name not in version_of and time.time() - written > _ABANDONED
    )
    erased = (name for name in stored if version_of.get(name, -1) in versions)
    places.remove([f"{uri}/{name}" for name in (*erased, *abandoned) if ".parquet" in name])
