"""The base of every group of settings. Flags, files and the reference page all come from these."""

from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from drim_dist.errors import InputError


class Options(BaseModel):
    """Frozen, validated settings. A field's docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    @classmethod
    def parse(cls, **values: Any) -> Self:
        """Validate a user's values, with a message for each mistake."""
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(" ".join(cls._explain(each) for each in error.errors())) from None

    @classmethod
    def take(cls, keywords: dict[str, Any]) -> Self:
        """Remove this group's values from a Python caller's keywords, and validate them."""
        taken = {name: keywords.pop(name, None) for name in cls.model_fields}
        return cls.parse(**{name: value for name, value in taken.items() if value is not None})

    @property
    def given(self) -> dict[str, Any]:
        """The values that the user chose, without the defaults."""
        return self.model_dump(exclude_unset=True)

    @classmethod
    def _explain(cls, mistake: Any) -> str:
        rule = mistake["msg"].removeprefix("Value error, ").rstrip(".")
        if not mistake["loc"]:
            return f"{rule}."
        name = str(mistake["loc"][0])
        if mistake["type"] == "extra_forbidden":
            known = get_close_matches(name, cls.model_fields) or cls.model_fields
            return f"There is no setting {name!r}. Choose from: {', '.join(known)}."
        return f"{name}={mistake['input']!r} is not valid: {rule}."
