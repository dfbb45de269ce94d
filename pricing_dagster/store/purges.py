"""Which tables hold a row for each policy or claim, and which versions of them the chain says were erased."""

from pricing_dagster.store.chain import Entry

# A test fails if a table that grows with the book, or that names a policy or a claim, is missing here.
ROW_LEVEL = (
    "raw_policies",
    "raw_claims",
    "excluded_rows",
    "experience",
    "used_claims",
    "features",
    "controls",
    "fold_blocks",
    "capped_claims",
    "claim_history",
    "policy_predictions",
    "current_premium",
    "approved_prices",
    "renewal_offers",
)


def purged_versions(chain: list[Entry]) -> dict[tuple[str, int], Entry]:
    """Each table and Delta version that was erased, with the first record that says so."""
    purges = (entry for entry in reversed(chain) if entry.kind == "purge")
    return {
        (name, version): entry
        for entry in purges
        for name, versions in entry.as_purge["versions"].items()
        for version in versions
    }


def is_purged(review: Entry, chain: list[Entry]) -> bool:
    version = review.as_review["assets"]["raw_policies"]["delta_version"]
    return ("raw_policies", version) in purged_versions(chain)
