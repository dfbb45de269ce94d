"""The value that a column or an expression gives to a role, such as a term's premium or a claim's date."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.levels import level_names
from pricing_dagster.stages.ingest.cells import Typed
from pricing_dagster.stages.ingest.expressions import evaluate, unreadable
from pricing_dagster.stages.ingest.sources import ROW
from pricing_dagster.stages.ingest.spellings import id_text


@dataclass(frozen=True)
class Roles:
    """Evaluates one file's mappings, each as the type that its role needs."""

    typed: Typed
    section: str
    ids: dict[str, pl.Series] = field(default_factory=dict)  # one column often serves as several keys

    def select(self, **columns: pl.Expr) -> pl.DataFrame:
        """These columns, beside each row's number in the source."""
        return self.typed.rows.frame([ROW]).select(source_row=ROW, **columns)

    def _value(self, mapping: str, key: str) -> pl.Series:
        return evaluate(mapping, self.typed, f"{self.section}.{key}")

    def _wrong_type(self, mapping: str, key: str, kind: str) -> SettingsError:
        return SettingsError(
            f"review.yaml: {self.section}.{key} ({mapping}) does not give a {kind} in {self.typed.source.name}. "
            f"Name another column, or say how this one is written under {self.typed.source.setting.rstrip('.')}."
        )

    def number(self, mapping: str | None, key: str) -> pl.Expr:
        if mapping is None:
            return pl.lit(None, pl.Float64)
        value = self._value(mapping, key)
        if not (value.dtype.is_numeric() or value.dtype == pl.Boolean) or unreadable(mapping, self.typed).all():
            raise self._wrong_type(mapping, key, "number")
        finite = pl.lit(value.cast(pl.Float64))
        return pl.when(finite.is_finite()).then(finite)

    def amount(self, mappings: list[str], key: str) -> pl.Expr:
        """A sum in which an empty cell is nothing, unless all are empty or one cannot be read."""
        parts = [self.number(mapping, key) for mapping in mappings]
        spoiled = pl.any_horizontal(pl.lit(unreadable(mapping, self.typed)) for mapping in mappings)
        return pl.when(pl.coalesce(parts).is_not_null() & ~spoiled).then(pl.sum_horizontal(parts))

    def date(self, mapping: str | None, key: str) -> pl.Expr:
        if mapping is None:
            return pl.lit(None, pl.Date)
        value = self._value(mapping, key)
        if (value.count() and value.dtype not in (pl.Date, pl.Datetime)) or unreadable(mapping, self.typed).all():
            raise self._wrong_type(mapping, key, "date")
        day = pl.lit(value.cast(pl.Date))
        return pl.when(day.dt.year().is_between(1901, 9999)).then(day)

    def is_empty(self, mapping: str, key: str) -> pl.Expr:
        return pl.lit(self._value(mapping, key).is_null() & ~unreadable(mapping, self.typed))

    def level(self, mapping: str | None, key: str) -> pl.Expr:
        return pl.lit(None, pl.String) if mapping is None else pl.lit(level_names(self._value(mapping, key)))

    def _id(self, mapping: str, key: str, unpadded: bool) -> pl.Series:
        if mapping not in self.ids:
            self.ids[mapping] = id_text(self._value(mapping, key))
        text = self.ids[mapping]
        return text.str.replace(r"^0+(\d+)$", "$1") if unpadded and text.str.starts_with("0").any() else text

    def key(self, mappings: Iterable[str], key: str, *, unpadded: bool = False) -> pl.Expr:
        """Several ids as one text, joined by |. If `unpadded`, each loses its leading zeros."""
        parts = [pl.lit(self._id(mapping, key, unpadded)) for mapping in mappings]
        if len(parts) == 1:
            return parts[0]
        escaped = (part.str.replace_many(["\\", "|"], ["\\\\", "\\|"]) for part in parts)
        return pl.concat_str(escaped, separator="|") if parts else pl.lit(None, pl.String)
