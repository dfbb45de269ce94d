"""Which of a quarter's stored tables are up to date. Reuse, sealing and the UI's marks all ask here."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.fingerprint import code_hash, settings_hash
from pricing_dagster.engine.order import STEP_OF
from pricing_dagster.project.folder import Choices
from pricing_dagster.stages.ingest.schemas import EXPERIENCE
from pricing_dagster.stages.step import Step
from pricing_dagster.store.chain import read_chain
from pricing_dagster.store.purges import purged_versions
from pricing_dagster.store.store import AssetVersion, Store

NOT_MADE = "it has not been materialised"


def newest_quarter(store: Store) -> Quarter | None:
    """The latest with earned experience. A quarter that was refused may have stored its sources, and no more."""
    for name in reversed(store.quarters()):
        if any(version.asset == EXPERIENCE.name for version in store.versions(name)):
            return Quarter.parse(name)
    return None


@dataclass(frozen=True)
class Recipe:
    """All that fixes a step's result: the hash of each table that it reads, of its settings and of its code."""

    inputs: Mapping[str, str | None]
    settings: str
    code: str

    def differs_from(self, version: AssetVersion) -> str | None:
        """Why this recipe would not make that version, if it would not."""
        if version.code_hash != self.code:
            return "the code has changed"
        if version.settings_hash != self.settings:
            return "its settings have changed"
        changed = (name for name, content in self.inputs.items() if version.input_hashes.get(name) != content)
        return next((f"{name} has changed" for name in changed), None)


def made_by(recipe: Recipe, step: Step, versions: Iterable[AssetVersion]) -> dict[str, AssetVersion] | None:
    """The step's latest tables that this recipe made, if it has made them all before."""
    own = (version for version in versions if version.asset in step.assets)
    found = {version.asset: version for version in own if not recipe.differs_from(version)}
    return found if len(found) == len(step.assets) else None


class Plan:
    """A quarter's ledger as it stood when a run began, and the versions that the run has since made or reused.

    Those are `pinned`, so that another run of the quarter cannot change them.
    """

    def __init__(self, choices: Choices, store: Store, quarter: Quarter) -> None:
        purged = purged_versions(read_chain(store))
        stored = store.versions(str(quarter))
        self.ledger = [version for version in stored if (version.asset, version.delta_version) not in purged]
        self.pinned: dict[str, AssetVersion] = {}
        self._choices = choices
        self._settings_hashes: dict[str, str] = {}

    def adopt(self, keys: Collection[str]) -> None:
        """Pin what other processes have made or reused for the same run."""
        self.pinned |= {version.asset: version for version in self.ledger if version.key in keys}

    def latest(self, asset: str) -> AssetVersion | None:
        return next((version for version in reversed(self.ledger) if version.asset == asset), None)

    def current(self, asset: str) -> AssetVersion | None:
        return self.pinned.get(asset) or self.latest(asset)

    def versions(self, assets: Iterable[str]) -> dict[str, AssetVersion]:
        """The current version of each of these that has one."""
        found = {name: self.current(name) for name in assets}
        return {name: version for name, version in found.items() if version}

    def recipe(self, step: Step) -> Recipe:
        if step.name not in self._settings_hashes:
            self._settings_hashes[step.name] = settings_hash(step, self._choices)
        contents = {name: version.content_hash for name, version in self.versions(step.inputs).items()}
        inputs = {name: contents.get(name) for name in step.inputs}
        return Recipe(inputs, self._settings_hashes[step.name], code_hash(step.stage))

    def already_made(self, step: Step) -> dict[str, AssetVersion] | None:
        return made_by(self.recipe(step), step, self.ledger)

    def stale(self, assets: Iterable[str] = STEP_OF, outside: Mapping[str, str] | None = None) -> dict[str, str]:
        """Those of these assets that are out of date, or made from one that is, and why.

        The ledger cannot show a change `outside` the graph, so a caller that has seen one gives its assets and reason.
        """

        @cache
        def reason(asset: str) -> str | None:
            version = self.current(asset)
            if version is None:
                return NOT_MADE
            if outside and asset in outside:
                return outside[asset]
            step = STEP_OF[asset]
            stale_inputs = (f"{name} is stale" for name in step.inputs if reason(name))
            return self.recipe(step).differs_from(version) or next(stale_inputs, None)

        reasons = {asset: reason(asset) for asset in assets}
        return {asset: why for asset, why in reasons.items() if why}
