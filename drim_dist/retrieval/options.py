"""The settings of search, evaluation and export. This module imports nothing heavy."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from drim_dist.hardware import DeviceOptions, Hardware
from drim_dist.options import Options

MAX_TOP_N = 100_000
ListLength = Annotated[int, Field(ge=1, le=MAX_TOP_N)]


class SearchOptions(DeviceOptions):
    """How the catalogue is searched, and which of its items may be recommended."""

    exact: bool = False
    """Score every item. Otherwise a large catalogue on a CPU gets the approximate index."""
    shards: int | None = Field(None, ge=1, le=128, title="S")
    """Divide the index into this many shards. By default there is one, or one for each GPU."""
    engine: Literal["auto", "builtin", "faiss"] = Field("auto", title="auto|builtin|faiss")
    """What does exact search. `auto` takes faiss on GPUs, and the faster built-in scan on a CPU."""
    allow: Any = Field(None, title="FILE")
    """Recommend only these items: a file with one id a line, or Parquet with `item_id`."""
    block: Any = Field(None, title="FILE")
    """Never recommend these items: a file like that of `--allow`."""


class ListOptions(Options):
    """How a user's list is put together."""

    keep_seen: bool = False
    """Let items from the user's own history into the list."""
    diversity: float = Field(0.0, ge=0, title="LAMBDA")
    """Pick greedily by score + LAMBDA x (chosen items of another category), as ComiRec does."""
    interest_quota: int = Field(0, ge=0, le=MAX_TOP_N, title="N")
    """Keep this many places in the list for each of the user's interests."""


class RecommendOptions(ListOptions):
    top_n: ListLength = Field(10, title="N")
    """The length of each user's list."""
    explain: bool = False
    """Add `because`: the history items that weigh most in each candidate's interest."""


class EvaluateOptions(ListOptions, SearchOptions):
    top_n: tuple[ListLength, ...] = Field("10,50,100", title="N,N,...", validate_default=True)
    """The list lengths to score."""
    part: Literal["test", "validation"] = Field("test", title="test|validation")
    """The held-out events to score."""
    max_users: int | None = Field(None, ge=1, title="N")
    """Score a fixed random sample of this many users, and not all of them."""

    @field_validator("top_n", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return str(value).split(",") if isinstance(value, int | str) else value or [None]


class ExportOptions(RecommendOptions, SearchOptions, Hardware):
    top_n: ListLength = Field(100, title="N")
    """The length of each user's list."""
    layout: Literal["replicated", "sharded"] = Field("replicated", title="replicated|sharded")
    """With `--workers`: copy the index to each, or divide it among them if it fits on none."""
    vectors: bool = False
    """Also write the users' interest vectors and the item vectors, under `_vectors`."""
