"""Where work runs. None of this changes a result, so a run may resume with other values."""

from typing import Literal

from pydantic import Field

from drim_dist.errors import InputError
from drim_dist.options import Options

Device = Literal["auto", "cpu", "cuda"]


class DeviceOptions(Options):
    device: Device = Field("auto", title="auto|cpu|cuda")
    """`auto` takes a GPU where there is one. `cuda` never falls back."""


class Hardware(DeviceOptions):
    workers: str | None = Field(
        None, title="N|MIN:MAX", pattern=r"^[1-9]\d*(:[1-9]\d*)?$", coerce_numbers_to_str=True
    )
    """Spread the work over this many Ray workers. Without it, one process does it, with no Ray."""


def local_device(device: Device) -> Literal["cpu", "cuda"]:
    """Resolve `device` on this machine."""
    import torch

    if device == "cpu":
        return device
    if torch.cuda.is_available():
        return "cuda"
    if device == "cuda":
        raise InputError("--device cuda needs a GPU, but torch finds none. Pass --device cpu.")
    return "cpu"
