"""The bodies of requests and answers, and their limits."""

from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
)

from drim_dist.errors import InputError
from drim_dist.serving.options import MAX_SERVED_TOP_N

MAX_BODY_BYTES = 1 << 20
MAX_IDS = 10_000
MAX_PROFILE_SIZE = 100
MAX_BATCH = 1_000
MAX_BATCH_ITEMS = 100_000
MAX_DIVERSITY = 1e6


def _one_error(message: str) -> GetPydanticSchema:
    """A union reports this, instead of an error for each of its members."""
    custom = {"custom_error_type": "wrong_kind", "custom_error_message": message}
    return GetPydanticSchema(lambda source, handler: {**handler(source), **custom})


_Whole = Annotated[int, Field(ge=-(2**63), lt=2**64)]
_Real = Annotated[float, Field(gt=-(2**53), lt=2**53)]
_Value = _Whole | str | bool | _Real | None
Id = Annotated[_Whole | str | _Real, _one_error("An id must be text or a 64-bit number")]
Ids = Annotated[list[Id], Field(max_length=MAX_IDS, fail_fast=True)]
ProfileValue = Annotated[
    _Value | Annotated[list[_Value], Field(max_length=MAX_PROFILE_SIZE, fail_fast=True)],
    _one_error(f"A value must be text, a number, or a list of at most {MAX_PROFILE_SIZE} of those"),
]


class Message(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def read(cls, body: bytes | bytearray) -> Self:
        """Parse and check in one pass, which also bounds nesting and the length of numbers."""
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            mistake = error.errors(include_url=False, include_input=False)[0]
            place = ".".join(map(str, mistake["loc"]))[:100] or "body"
            raise InputError(f"{place}: {mistake['msg'].removeprefix('Value error, ')}.") from None


class Question(Message):
    """One user. A setting that is left out takes the value of the server's flag."""

    history: Ids
    """Item ids, oldest first. Those that the model does not know are passed over."""
    user_id: Id | None = None
    profile: dict[str, ProfileValue] | None = Field(None, max_length=MAX_PROFILE_SIZE)
    """A value, or a list of values, for each column of `prepare --users`."""
    exclude: Ids | None = None
    """Items to leave out of this list."""
    top_n: int | None = Field(None, ge=1, le=MAX_SERVED_TOP_N)
    keep_seen: bool | None = None
    explain: bool | None = None
    diversity: float | None = Field(None, ge=0, le=MAX_DIVERSITY)
    interest_quota: int | None = Field(None, ge=0, le=MAX_SERVED_TOP_N)


class Questions(Message):
    requests: list[Question] = Field(max_length=MAX_BATCH, fail_fast=True)


class Item(Message):
    item_id: int | str
    score: float
    interest: int
    """The interest that found the item, or -1 in a fallback."""
    because: list[int | str] = Field(default_factory=list)
    """With `explain`: the history items that weigh most in that interest."""


class ModelLabel(Message):
    name: str
    fingerprint: str


class Answer(Message):
    items: list[Item]
    fallback: bool
    """Whether these are the popular items, because the history holds no known one."""
    model: ModelLabel


class Answers(Message):
    results: list[Answer]
    """In the order of the requests, and all from one model."""


class Health(Message):
    status: Literal["ok", "stale"]
    stale: list[Literal["model", "lists"]]
    """What has changed but could not be loaded. The server's log says why."""
    model: ModelLabel


class Problem(Message):
    detail: str
