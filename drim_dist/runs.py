"""`train` and `refresh`: check the request, claim the run's folder, and train here or on Ray."""

import math
from functools import partial
from typing import Any

import torch

from drim_dist.config import TrainOptions, defaults_for
from drim_dist.data.dataset import Dataset
from drim_dist.errors import InputError
from drim_dist.hardware import Hardware, local_device
from drim_dist.models.manifest import FRESH, MANIFEST, MEASURED
from drim_dist.models.saved import SavedModel
from drim_dist.storage import Location, Where
from drim_dist.training.local import LocalTable
from drim_dist.training.loop import fit
from drim_dist.training.task import Material, Task
from drim_dist.training.warm_start import check_compatible
from drim_dist.training.world import World

REFRESH_SHARE = 0.2
"""`refresh` makes this share of the passes that the measured model needed, and at least one."""


def train(data: Where, out: Where, **choices: Any) -> dict[str, Any]:
    """Train a model on a prepared dataset, or resume that training, and describe the result.

    Keywords are the flags of `drim-dist train`, or the name of any setting.
    """
    hardware, request = Hardware.take(choices), TrainOptions.take(choices)
    earlier = SavedModel.of_run(request.warm_start) if request.warm_start else None
    inherited = earlier.settings.decisive | {"epochs": None} if earlier else {}
    defaults = defaults_for(Dataset(data).manifest.num_events)
    settings = request.settings(defaults | inherited, **choices)
    if earlier:
        check_compatible(earlier, settings)
    source = earlier.location if earlier else None
    task = Task(Location(data), settings, Location(out), MEASURED, source)
    work = {
        "data": Material(task).dataset.manifest.fingerprint,
        "warm_start": earlier and earlier.manifest.fingerprint,
    }
    with task.run.claimed("run.json", work | settings.decisive):
        return _finish(task, hardware)


def refresh(run: Where, data: Where, **hardware: Any) -> dict[str, Any]:
    """Go on to learn from the held-out events too, so that the model has seen the latest day.

    `export`, `recommend` and `serve` then use the result. `evaluate` keeps to the model before it.
    """
    measured = SavedModel.of_run(run, measured=True)
    epochs = max(1, math.ceil(measured.manifest.epochs * REFRESH_SHARE))
    changes = {"epochs": epochs, "seed": measured.settings.seed ^ 1}
    settings = measured.settings.model_copy(update=changes)
    task = Task(Location(data), settings, Location(run), FRESH, measured.location, True)
    if Material(task).dataset.manifest.fingerprint != measured.manifest.data_fingerprint:
        raise InputError(
            f"{run} was not trained on {data}. To learn from newer data, use train --warm-start."
        )
    with task.run.locked():
        return _finish(task, Hardware.parse(**hardware))


def _finish(task: Task, hardware: Hardware) -> dict[str, Any]:
    """Train, unless the task's model is already there."""
    if not (task.run / task.name / MANIFEST).exists():
        if hardware.workers:
            from drim_dist.cluster.training import train_on_ray

            train_on_ray(partial(fit, task), hardware, task.run, task.settings.table_optimiser)
        else:
            device, fused = (
                torch.device(local_device(hardware.device)),
                task.settings.kernels == "auto",
            )
            fit(task, World(device=device), partial(LocalTable, device=device, fused=fused))
    manifest = SavedModel(task.run / task.name).manifest
    shown = (
        "dimension num_interests popularity_tilt epochs num_examples examples_per_second "
        "workers tables device"
    )
    saved = [checkup.validation for checkup in manifest.curve if checkup.epoch == manifest.epochs]
    return {
        "run": str(task.run),
        "model": manifest.settings.model,
        **manifest.model_dump(include=set(shown.split())),
        "kernels": manifest.settings.kernels,
        "validation": saved[0] if saved else {},
    }
