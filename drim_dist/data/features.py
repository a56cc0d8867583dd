"""Categorical features, from the tables given as `--items` and `--users`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from drim_dist.data import sql
from drim_dist.data.columns import CATEGORY, Role, folded, listed, named
from drim_dist.data.dataset import Features
from drim_dist.data.delimited import Hints
from drim_dist.data.ids import WHOLE_NUMBER, IdIndex, labels
from drim_dist.data.parts import UNTYPED
from drim_dist.data.sources import Inputs, Source
from drim_dist.data.vocabulary import NULLS, number_ids
from drim_dist.errors import InputError
from drim_dist.ragged import Ragged

MAX_VALUES_PER_COLUMN = 100_000
MAX_VALUES_PER_CELL = 32
"""For one item or user, in one column."""

_MAX_MEAN_CHARS = 60
_MIN_OWNERS_TO_JUDGE = 20
_FRACTION = r"[-+]?\p{Sc}?\d*[.,]\d*[1-9]\d*"
_GAPS = (*NULLS, "NaN", "nan", "n/a", "N/A")
_PROSE = ("title", "name", "description", "url", "imurl", "image", "email")


@dataclass(frozen=True)
class Request:
    """What the user asked of a table of features."""

    role: Role
    inputs: Inputs
    event_column: str
    key: str | None
    columns: list[str]
    category: str | None = None

    @property
    def flag(self) -> str:
        return f"--{self.role.noun}s"

    @property
    def columns_flag(self) -> str:
        return "--attribute-columns" if self.role.noun == "item" else "--profile-columns"


@dataclass(frozen=True)
class Described:
    features: Features
    categories: np.ndarray
    report: dict[str, object]

    @classmethod
    def nothing(cls, num_owners: int) -> "Described":
        features = Features(pa.array([], pa.string()), Ragged.empty(num_owners))
        return cls(features, np.full(num_owners, -1, np.int32), {})


class FeatureTable:
    """An id may have several rows, as in a long table, and then has the values of them all."""

    def __init__(
        self, database: sql.Database, request: Request, encoding: str, scratch: Path
    ) -> None:
        self.database, self.request = database, request
        expected = [request.key or request.event_column, "id", *request.columns]
        self.source = Source(database, request.inputs, Hints(encoding, expected=expected), scratch)
        self.key = self._choose_key()
        self.chosen = [self._named(each, request.columns_flag) for each in request.columns]
        columns = list(self.chosen) or [each for each in self.source.columns if each != self.key]
        self.category = request.category and self._named(request.category, "--category-column")
        if self.category:
            columns.append(self.category)
            self.chosen.append(self.category)
        self.aliases = {each: f"value_{n}" for n, each in enumerate(dict.fromkeys(columns))}
        self.table = f"{request.role.noun}_features"
        loaded = {alias: column for column, alias in self.aliases.items()}
        self.source.load(self.table, {f"{self.table}_key": self.key} | loaded, [self.key])
        self.ids = number_ids(self.source, self.table, f"{self.table}_key", self.key)

    def check_matches(self, logged_ids: pa.Array) -> None:
        if (IdIndex(logged_ids).rows(self.ids) < 0).all():
            raise InputError(
                f"No id in the column {self.key!r} of {self.source.origin} occurs in the log: it "
                f"has {self.ids[:3].to_pylist()}, and the log has {logged_ids[:3].to_pylist()}. "
                f"Check {self.request.flag}, or pass {self.request.flag}-key."
            )

    def ids_apart_from(self, logged_ids: pa.Array) -> tuple[pa.Array, int]:
        """The ids that are not among `logged_ids`, and how many more their type cannot hold."""
        others = self.ids.filter(IdIndex(logged_ids).rows(self.ids) < 0)
        self.database.register("others", pa.table({"label": labels(others)}))
        kind = self.database.from_arrow(pa.table({"id": logged_ids[:0]})).types[0]
        cast = sql.column(self.database, f"SELECT TRY_CAST(label AS {kind}) FROM others")
        is_unchanged = IdIndex(others).rows(cast) == np.arange(len(others))
        return cast.filter(is_unchanged).cast(logged_ids.type), int((~is_unchanged).sum())

    def describe(self, ids: pa.Array) -> Described:
        """The features of the users or items `ids`."""
        owners = IdIndex(ids).rows(self.ids)
        self.database.register("owners", pa.table({"row": np.arange(len(owners)), "owner": owners}))
        found, skipped = {}, {}
        for column in self.aliases:
            if reason := self._gather(column):
                skipped[column] = reason
            else:
                found[column] = self._encode(column, len(ids))
        report: dict[str, object] = {"key": self.key, "columns": list(found), "skipped": skipped}
        if not found:
            raise InputError(
                f"{self.source.origin} has no categorical column (left out: {skipped or 'none'}). "
                f"Choose some with {self.request.columns_flag}, or leave out {self.request.flag}."
            )
        category = self.category or (CATEGORY.candidates(list(found)) or list(found))[0]
        features, categories = _joined(found, category, len(ids))
        report |= {
            "values": len(features.names),
            "described": int((features.rows.lengths > 0).sum()),
        }
        if self.request.role.noun == "item":
            report["category"] = category
        return Described(features, categories, report)

    def _named(self, wanted: str, flag: str) -> str:
        return named(self.source.columns, wanted, flag, self.source.origin)

    def _choose_key(self) -> str:
        request, columns = self.request, self.source.columns
        flag = f"{request.flag}-key"
        if request.key or not self.source.has_header:
            return self._named(request.key or "1", flag)
        role = Role("id", (folded(request.event_column), *request.role.tiers, "id"))
        if key := role.choose(columns, flag, self.source.origin):
            return key
        raise InputError(
            f"No column of {self.source.origin} has a usual name for the {request.role.noun}: "
            f"it has {listed(columns)}. Choose one with {flag}."
        )

    def _gather(self, column: str) -> str | None:
        """Put a column's values into the table `cells`, or say why it is no feature."""
        kind, is_chosen = self.source.type_of(column), column in self.chosen
        if kind.startswith(("STRUCT", "MAP", "UNION")):
            if is_chosen:
                raise InputError(
                    f"The column {column!r} of {self.source.origin} holds records, but a feature "
                    "is a value or a list of values. Choose other columns."
                )
            return "records"
        if not is_chosen and kind.startswith(("DATE", "TIME", "INTERVAL", "BLOB")):
            return "dates or bytes"
        self.database.execute(f"""
            CREATE OR REPLACE TABLE cells AS SELECT owner, value, min(place) AS place FROM (
                SELECT owner, {_value(kind)} AS value, position * 65536 + index AS place FROM (
                    SELECT owner, position, unnest(list) AS piece,
                           generate_subscripts(list, 1) AS index
                    FROM (
                        SELECT owner, features.rowid AS position,
                               {_as_list(self.aliases[column], kind)} AS list
                        FROM {self.table} features
                        JOIN {self.table}_key_rows keys ON {self.table}_key = keys.value
                        JOIN owners ON keys.row = owners.row WHERE owner >= 0
                    )
                )
            ) WHERE value NOT IN {sql.literals(_GAPS)} GROUP BY owner, value
        """)
        return None if is_chosen else self._unfitness(column)

    def _unfitness(self, column: str) -> str | None:
        num_cells, num_owners, num_values, num_chars, fractions, dates = sql.first_row(
            self.database,
            rf"""SELECT count(*), count(DISTINCT owner), count(DISTINCT value), avg(length(value)),
                avg(regexp_full_match(value, '{_FRACTION}')::INT),
                avg(regexp_matches(value, '^\d\d\d\d-\d\d-\d\d')::INT) FROM cells""",
        )
        if not num_cells:
            return "empty"
        if dates > 0.9:
            return "dates or bytes"
        if fractions > 0.1 and num_values > _MIN_OWNERS_TO_JUDGE:
            return "continuous numbers"
        is_unique = num_values > num_cells / 2
        if num_chars > _MAX_MEAN_CHARS and num_values > num_cells / 10:
            return "free text"
        if is_unique and (num_owners > _MIN_OWNERS_TO_JUDGE or folded(column) in _PROSE):
            return "mostly unique"
        return None

    def _encode(self, column: str, num_owners: int) -> Features:
        self.database.execute(f"""
            CREATE OR REPLACE TABLE vocabulary AS
            SELECT value, (row_number() OVER (ORDER BY value) - 1)::INT AS row FROM (
                SELECT value FROM cells GROUP BY value
                ORDER BY count(*) DESC, value LIMIT {MAX_VALUES_PER_COLUMN}
            )
        """)
        prefix = sql.literal(f"{column}=")
        names = sql.column(self.database, f"SELECT {prefix} || value FROM vocabulary ORDER BY row")
        query = "SELECT owner, row FROM cells JOIN vocabulary USING (value) ORDER BY owner, place"
        owners, rows = self.database.execute(query).fetchnumpy().values()
        lists = Ragged.from_lengths(np.asarray(rows), np.bincount(owners, minlength=num_owners))
        ends = np.minimum(lists.ends, lists.starts + MAX_VALUES_PER_CELL)
        return Features(names, Ragged(lists.values, lists.starts, ends))


def _as_list(alias: str, kind: str) -> str:
    if kind.endswith("]"):
        return "flatten(" * (kind.count("[") - 1) + alias + ")" * (kind.count("[") - 1)
    return f"string_split({alias}::VARCHAR, '|')"


def _value(kind: str) -> str:
    """SQL that spells a value as `ids.label` does, so that a request's profile finds it."""
    text = "trim(piece::VARCHAR)"
    if kind.startswith((UNTYPED, "FLOAT", "DOUBLE", "DECIMAL")):
        return rf"regexp_replace({text}, '{WHOLE_NUMBER}', '\1')"
    return text


def _joined(columns: dict[str, Features], category: str, size: int) -> tuple[Features, np.ndarray]:
    """One vocabulary for all columns, and each owner's first value in the column `category`."""
    owners, rows, first_row = [], [], 0
    for column, features in columns.items():
        owners.append(features.rows.owners())
        rows.append(features.rows.flat() + first_row)
        if column == category:
            firsts = features.rows.padded(1)[:, 0]
            categories = np.where(firsts < 0, -1, firsts + first_row).astype(np.int32)
        first_row += len(features.names)
    all_owners = np.concatenate(owners)
    values = np.concatenate(rows)[np.argsort(all_owners, kind="stable")].astype(np.int32)
    names = pa.concat_arrays([features.names for features in columns.values()])
    lists = Ragged.from_lengths(values, np.bincount(all_owners, minlength=size))
    return Features(names, lists), categories
