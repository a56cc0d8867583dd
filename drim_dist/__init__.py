"""Multi-interest candidate retrieval: from a shop's event log to each user's best items."""

from importlib import import_module
from typing import Any

# Names load on first use, so that importing the package does not import torch.
_HOMES = {
    "InputError": "errors",
    "Recommender": "recommender",
    "compare": "evaluation.comparison",
    "evaluate": "evaluation.scoring",
    "export": "exporting.candidates",
    "prepare": "data.preparation",
    "publish": "serving.publishing",
    "refresh": "runs",
    "rollback": "serving.publishing",
    "train": "runs",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
