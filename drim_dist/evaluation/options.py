"""The settings of `compare`. This module is light, so that `--help` can import it."""

from typing import Any, get_args

from pydantic import Field, create_model, field_validator

from drim_dist.config import ModelName, TrainOptions
from drim_dist.options import Options

MODELS: tuple[ModelName, ...] = get_args(ModelName)[::-1]
"""In the order of the paper's table, from the simplest up."""

_RECIPE_FIELDS: dict[str, Any] = {
    name: (field.annotation, field)
    for name, field in TrainOptions.model_fields.items()
    if name not in ("model", "warm_start")
}
RecipeOptions = create_model("RecipeOptions", __base__=Options, **_RECIPE_FIELDS)
"""The flags of `train` that all the models of a comparison share."""


class CompareOptions(Options):
    models: tuple[ModelName, ...] = Field(
        ",".join(MODELS), title="NAME,...", min_length=1, validate_default=True
    )
    """The models to train. Those that the folder already holds stay in the table."""
    keep_seen: bool = False
    """Let items from a user's own history into the lists, for shops with repeat purchases."""
    max_users: int = Field(100_000, ge=1, title="N")
    """Score a fixed random sample of at most this many test users."""

    @field_validator("models", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return [each.strip() for each in value.split(",")] if isinstance(value, str) else value
