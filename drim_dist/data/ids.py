"""Ids are labels: 7, 7.0 and "7" are one id, and "007" is another."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

WHOLE_NUMBER = r"^(0|-?[1-9][0-9]*)(?:\.0+)?$"
"""A number whose spelling carries nothing else. pandas adds `.0` to a column that has gaps."""

# Arrow hashes all known ids anew in each call, which pays only for a long list.
_LONG_LIST = 20_000


def label(value: Any) -> str:
    """An id or a feature's value as text."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def labels(ids: pa.Array) -> pa.Array:
    """`label` of each id."""
    if pa.types.is_floating(ids.type):
        ids = pa.array([None if each is None else label(each) for each in ids.to_pylist()])
    return ids.cast(pa.large_string())


def feature_name(column: str, value: Any) -> str:
    return f"{column}={label(value).strip()}"


class IdIndex:
    """Finds the row of an id, whether it comes as a number or as text."""

    def __init__(self, ids: pa.Array) -> None:
        self.ids = ids

    def rows(self, wanted: pa.Array | pa.ChunkedArray | Sequence[Any] | np.ndarray) -> np.ndarray:
        """The row of each wanted id, or -1."""
        if not isinstance(wanted, pa.Array | pa.ChunkedArray):
            return np.array([self._row(each) for each in wanted], np.int32)
        if len(wanted) < min(_LONG_LIST, len(self.ids) // 8):
            return self.rows(wanted.to_pylist())
        if wanted.type == self.ids.type and pa.types.is_integer(wanted.type):
            found = pc.index_in(wanted, self.ids)
        else:
            texts, known = labels(wanted), labels(self.ids)
            found = pc.index_in(texts, known)
            if found.null_count:
                found = pc.coalesce(found, pc.index_in(_plain(texts), _plain(known)))
        return np.array(found.fill_null(-1), np.int32)

    def _row(self, value: Any) -> int:
        if value is None:
            return -1
        text = label(value)
        row = self._rows_by_label.get(text)
        if row is None:
            row = self._rows_by_label.get(re.sub(WHOLE_NUMBER, r"\1", text), -1)
        return row

    @cached_property
    def _rows_by_label(self) -> dict[str, int]:
        known = labels(self.ids)
        plain = _plain(known)
        rows = {text: row for row, text in enumerate(known.to_pylist())}
        for row in pc.indices_nonzero(pc.not_equal(known, plain)).to_pylist():
            rows.setdefault(plain[row].as_py(), row)
        return rows


def _plain(texts: pa.Array) -> pa.Array:
    """Whole numbers without their `.0`."""
    if not pc.any(pc.match_substring(texts, ".0")).as_py():
        return texts
    return pc.replace_substring_regex(texts, WHOLE_NUMBER, r"\1")
