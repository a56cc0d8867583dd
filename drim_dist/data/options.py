"""The settings of `prepare`. This module is light, so that `--help` can import it."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, model_validator

from drim_dist.options import Options

Split = Literal["paper", "leave-one-out", "users", "time", "none"]


def _as_text(value: Any) -> Any:
    """Python callers pass positions as numbers, cut-offs as dates, and names as lists."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return None if value is None else str(value)


def _codec(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("pass an encoding that Python knows, such as cp1252") from None
    return codecs.lookup(name).name


Text = Annotated[str | None, BeforeValidator(_as_text)]


class PrepareOptions(Options):
    user_column: Text = Field(None, title="COLUMN")
    """The user's column, by name or by position from 1. Usual names are found without it."""
    item_column: Text = Field(None, title="COLUMN")
    """The item's column, likewise."""
    time_column: Text = Field(None, title="COLUMN")
    """The time's column, likewise. `none` takes the order of the rows."""
    column_names: Text = Field(None, title="NAME,...")
    """Names for the columns of event files that have no header."""
    separator: Text = Field(None, title="TEXT")
    """What separates the columns of event files. Usual ones are found without it."""
    encoding: Annotated[str, AfterValidator(_codec)] = Field("utf-8", title="NAME")
    """The encoding of text files, such as cp1252, latin-1 or utf-16."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(None, title="dmy|mdy|ymd")
    """How to read 01/02/03, where the log itself does not settle it."""
    time_format: Text = Field(None, title="FORMAT")
    """A strptime format for an unusual spelling, or `number` for numbers that are not dates."""

    where: Text = Field(None, title="SQL")
    """Keep the rows that meet this condition, such as "Quantity > 0"."""
    since: Text = Field(None, title="TIME")
    """Keep events from this time on: an ISO date, or a number where the log has positions."""
    until: Text = Field(None, title="TIME")
    """Keep events before this time."""
    repeats: Literal["keep", "collapse", "first", "last"] = Field(
        "keep", title="keep|collapse|first|last"
    )
    """A user's events on one item: keep all, one of each unbroken run, the first or the last."""
    max_user_events: int | None = Field(None, ge=1, title="N")
    """Keep only each user's latest N events, so that a bot cannot dominate."""
    min_count: int = Field(5, ge=1, title="N")
    """Drop users and items with fewer events, until none is left to drop. 1 keeps everything."""
    max_anonymous_share: float = Field(0.4, ge=0, le=1, title="SHARE")
    """Stop if a larger share of the rows has no user. Below it, they are dropped."""
    max_bad_share: float = Field(0.1, ge=0, le=1, title="SHARE")
    """Likewise for rows that have no item, and for rows that have no time."""

    items: Any = Field(None, title="FILE")
    """Attributes of items. Items listed here that have no events join the catalogue."""
    items_key: Text = Field(None, title="COLUMN")
    """The id's column in --items, if its name is unusual."""
    attribute_columns: Text = Field(None, title="COLUMN,...")
    """The columns of --items to use. Without it, all that look categorical."""
    category_column: Text = Field(None, title="COLUMN")
    """The column of --items that diversity is measured on."""
    users: Any = Field(None, title="FILE")
    """Profiles of users. It need not list every user."""
    users_key: Text = Field(None, title="COLUMN")
    """The id's column in --users, if its name is unusual."""
    profile_columns: Text = Field(None, title="COLUMN,...")
    """The columns of --users to use. Without it, all that look categorical."""

    split: Split = Field("paper", title="paper|leave-one-out|users|time|none")
    """Which events are held out for validation and test."""
    test_from: Text = Field(None, title="TIME")
    """Where the test of --split time starts. Without it, the last 10% of events."""
    validation_from: Text = Field(None, title="TIME")
    """Where its validation starts. Without it, the last 2% of the events before the test."""

    memory_limit: ByteSize = Field("4GB", ge=500_000_000, validate_default=True, title="SIZE")
    """The memory to work in, from 500MB. The rest spills to disk."""
    prepare_threads: int | None = Field(None, ge=1, title="N")
    """Threads for reading and sorting. Without it, one for each core that memory allows."""

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings that shape the dataset, apart from its inputs."""
        return self.model_dump(exclude={"items", "users", "memory_limit", "prepare_threads"})

    @model_validator(mode="after")
    def _check_companions(self) -> Self:
        needs = {
            "--items": (self.items is not None, "items_key attribute_columns category_column"),
            "--users": (self.users is not None, "users_key profile_columns"),
            "--split time": (self.split == "time", "test_from validation_from"),
        }
        for companion, (is_given, settings) in needs.items():
            for name in settings.split():
                if not is_given and getattr(self, name) is not None:
                    raise ValueError(f"--{name.replace('_', '-')} needs {companion}. Pass both")
        return self


def names(text: str | None) -> list[str]:
    """The names in a setting that lists several."""
    return [each.strip() for each in (text or "").split(",") if each.strip()]
