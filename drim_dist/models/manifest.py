"""What a saved model says about itself."""

from pydantic import BaseModel

from drim_dist.config import Settings

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

MEASURED = "model"
"""The folder of a run that holds the model as trained, with its held-out events unseen."""
FRESH = "fresh"
"""The folder of a run that holds that model after it has learnt from the held-out events."""
LIVE = "live.json"
"""The file of a published folder that names the version in use."""


class Checkup(BaseModel):
    """One point of the learning curve."""

    step: int
    epoch: float
    seconds: float
    loss: float
    validation: dict[str, float]


class ModelManifest(BaseModel):
    format_version: int = FORMAT_VERSION
    fingerprint: str
    """A hash of `files`."""
    settings: Settings
    dimension: int
    num_interests: int
    num_items: int
    popularity_tilt: float
    """The setting of that name, or what validation chose for it."""
    data_fingerprint: str
    data_num_events: int
    learnt_held_out: bool
    """Whether training took in the dataset's validation and test events."""
    time_kind: str
    cutoff: int
    """The time of the latest event that the model trained on."""
    inherited_cutoff: int | None = None
    """After a warm start, the held-out events up to this time may have been trained on."""
    epochs: float
    """How many passes the saved weights had made."""
    num_examples: int
    examples_per_second: float
    curve: list[Checkup]
    workers: int
    tables: str
    device: str
    files: dict[str, str]
    """Each file's SHA-256."""
