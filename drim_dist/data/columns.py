"""Which column holds the user, the item and the time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from drim_dist.errors import InputError


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A name without its letter case, punctuation, RecBole type or bracketed remark."""
    bare = re.sub(r":(token|float)(_seq)?$|\(.*\)$", "", name.strip().lower())
    return re.sub(r"[\W_]", "", bare) or name


@dataclass(frozen=True)
class Role:
    """What a column is for. Each tier is a pattern of folded names, and earlier tiers win."""

    noun: str
    tiers: tuple[str, ...]

    def candidates(self, columns: Sequence[str]) -> list[str]:
        for tier in self.tiers:
            if found := [each for each in columns if re.fullmatch(tier, folded(each))]:
                return found
        return []

    def choose(self, columns: Sequence[str], flag: str, origin: str) -> str | None:
        """The one column that fits, if any does."""
        found = self.candidates(columns)
        if len(found) > 1:
            raise InputError(
                f"{len(found)} columns of {origin} could hold the {self.noun}: {listed(found)}. "
                f"Choose one with {flag}."
            )
        return found[0] if found else None


POSITIONS = ("position", "pos", "seq", "sequence", "step")
"""Columns that order events, and never hold dates."""
_ID = "(id|no|nr|number|code|key|idx|uuid)"
USER = Role(
    "user",
    (
        f"(user|customer|cust|client|visitor|reviewer|household|member|shopper|buyer){_ID}?|uid",
        f"(session|account|person|device|cookie|anonymous|userpseudo){_ID}|session|usersession",
    ),
)
ITEM = Role(
    "item",
    (
        f"(item|product|article|movie|book|goods|sku|stock){_ID}|item|sku|(parent)?asin|iid|isbn",
        f"(track|song|video|content|game|business|listing|variant|news){_ID}|product|movie|article",
    ),
)
TIME = Role(
    "time",
    (
        r"(event|unix)?(timestamp|datetime)(utc|ms)?|ts|eventtime|unix(review)?time",
        r"(?!life|dwell|watch|play|run|lead|birth|update$|candidate$).*(timestamp|time|date)(utc|ms)?"
        r"|(date|time)(added|created|of.*)|tdat|dt"
        r"|(created|occurred|purchased|ordered|viewed|clicked)(at|on)",
        "|".join((*POSITIONS, "day")),
    ),
)
CATEGORY = Role(
    "category", (r"categor(y|ies)(id|name|code)?|genres?", r".*(categ|genre|department).*")
)


def named(columns: Sequence[str], wanted: str, flag: str, origin: str) -> str:
    """The column that a user asked for, by its name or by its position from 1."""
    if wanted in columns:
        return wanted
    if wanted.isdecimal() and 1 <= int(wanted) <= len(columns):
        return columns[int(wanted) - 1]
    alike = [each for each in columns if folded(each) == folded(wanted)]
    if len(alike) == 1:
        return alike[0]
    raise InputError(
        f"{flag} names the column {wanted!r}, but {origin} has {listed(columns)}. "
        "Pass one of those, or its position from 1."
    )


def listed(columns: Sequence[str]) -> str:
    return ", ".join(repr(each) for each in columns[:40]) + (", ..." if len(columns) > 40 else "")
