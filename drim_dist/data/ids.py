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
_MAX_DIGITS = 20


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
        self.ids, self._has_numbers = ids, pa.types.is_integer(ids.type)

    def rows(self, wanted: pa.Array | pa.ChunkedArray | Sequence[Any] | np.ndarray) -> np.ndarray:
        """The row of each wanted id, or -1."""
        if not isinstance(wanted, pa.Array | pa.ChunkedArray):
            known = self._rows_by_id
            rows = [known.get(each) if type(each) in (int, str) else None for each in wanted]
            if None in rows:
                rows = [
                    self._row(each) if row is None else row
                    for each, row in zip(wanted, rows, strict=True)
                ]
            return np.array(rows, np.int32)
        if len(wanted) < min(_LONG_LIST, len(self.ids) // 8):
            return self.rows(wanted.to_pylist())
        if wanted.type == self.ids.type and self._has_numbers:
            found = pc.index_in(wanted, self.ids)
        else:
            texts, known = labels(wanted), labels(self.ids)
            found = pc.index_in(texts, known)
            if found.null_count:
                found = pc.coalesce(found, pc.index_in(_plain(texts), _plain(known)))
        return np.array(found.fill_null(-1), np.int32)

    def _row(self, value: Any) -> int:
        """The row of an id that is unknown, or is not spelt as it is stored."""
        if value is None:
            return -1
        text, known = label(value), self._rows_by_id
        if text in known or not (whole := re.fullmatch(WHOLE_NUMBER, text)):
            return known.get(text, -1)
        is_number = self._has_numbers and len(whole[1]) <= _MAX_DIGITS
        return known.get(int(whole[1]) if is_number else whole[1], -1)

    @cached_property
    def _rows_by_id(self) -> dict[int | str, int]:
        ids = self.ids if self._has_numbers else labels(self.ids)
        rows = {each: row for row, each in enumerate(ids.to_pylist())}
        if not self._has_numbers:
            plain = _plain(ids)
            for row in pc.indices_nonzero(pc.not_equal(ids, plain)).to_pylist():
                rows.setdefault(plain[row].as_py(), row)
        return rows


def _plain(texts: pa.Array) -> pa.Array:
    """Whole numbers without their `.0`."""
    if not pc.any(pc.match_substring(texts, ".0")).as_py():
        return texts
    return pc.replace_substring_regex(texts, WHOLE_NUMBER, r"\1")
