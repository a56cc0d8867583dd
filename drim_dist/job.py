"""The nightly job: from an event log to candidates, with every stage on one Ray cluster."""

import glob
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

import drim_dist
from drim_dist.config import TrainOptions
from drim_dist.data.options import PrepareOptions
from drim_dist.errors import InputError
from drim_dist.hardware import Hardware
from drim_dist.installation import require
from drim_dist.options import Options
from drim_dist.progress import say
from drim_dist.retrieval.options import EvaluateOptions, ExportOptions, ListLength
from drim_dist.serving.options import GateRefused

if TYPE_CHECKING:
    from drim_dist.storage import Location

Result = dict[str, Any]
Stages = dict[str, Callable[[], Result]]

REPORT, SCORES = "job.json", "scores.json"
CONTENTS = ("data", "run", "candidates", REPORT, SCORES)


class JobDataOptions(PrepareOptions):
    min_count: int = Field(10, ge=1, title="N")
    """Drop users and items with fewer events, until none is left to drop. 1 keeps everything."""


class JobOptions(EvaluateOptions, ExportOptions):
    top_n: tuple[ListLength, ...] = Field("100", title="N,N,...", validate_default=True)  # type: ignore[assignment]
    """List lengths to score besides 10, 50 and 100. The longest given here is exported."""
    max_users: int | None = Field(100_000, ge=1, title="N")
    """Score a fixed random sample of at most this many users. All users are exported."""
    workers: str | None = Field("1", title="N|MIN:MAX", coerce_numbers_to_str=True)
    """How many Ray workers train and export."""
    refresh: bool = True
    """After scoring, learn from the held-out events too, and export from that model."""
    publish_to: str | None = Field(None, title="DIR")
    """As the last stage, put the model through the gate and make it live in this folder."""

    def of(self, group: type[Options]) -> dict[str, Any]:
        """The values that belong to one stage."""
        values = {name: getattr(self, name) for name in group.model_fields}
        if group is EvaluateOptions:
            values["top_n"] = sorted({*self.top_n, *EvaluateOptions().top_n})
        elif group is ExportOptions:
            values["top_n"] = max(self.top_n)
        return values


def run_job(
    events: list[str], out: str, data: JobDataOptions, training: TrainOptions, job: JobOptions
) -> Result:
    """Run the stages that have not finished yet, and return each one's result and time."""
    from drim_dist.storage import Location

    settings, hardware = training.settings(), Hardware.parse(**job.of(Hardware))
    inputs = [*events, data.items, data.users, training.warm_start, job.allow, job.block]
    check_paths(inputs, outputs=[out, job.publish_to])
    for each in (job.allow, job.block):
        if each and not Location(each).exists():
            raise InputError(f"The list of items {each} does not exist. Check its path.")
    folder = Location(out)
    _check_unoccupied(folder)
    require("torchrec")
    from drim_dist.cluster.session import ray_session
    from drim_dist.cluster.training import plan_training

    with ray_session():
        plan_training(hardware, settings.table_optimiser)
        with folder.locked():
            request = training.given | job.model_dump(exclude={*Hardware.model_fields})
            return _run_stages(_stages(events, folder, data, training, job), folder, request)


def _run_stages(stages: Stages, folder: "Location", request: dict[str, Any]) -> Result:
    file, request = folder / REPORT, json.loads(json.dumps(request))
    earlier = file.read_json() if file.exists() else {}
    # Going on would undo a rollback, and would take the run's own model for its warm start.
    if "publish" in earlier.get("stages", ()) and earlier["request"] == request:
        stages["prepare"]()  # This refuses other events.
        say("This job has finished and published its model, so nothing is left to do.")
        return earlier
    report: Result = {"out": str(folder), "request": request, "stages": {}}
    for name, stage in stages.items():
        say(f"== {name}")
        started = time.time()
        try:
            report[name] = stage()
        except GateRefused as refusal:
            refusal.result = report | {name: refusal.result}
            file.write_json(refusal.result)
            raise
        seconds = time.time() - started
        report["stages"][name] = {"started": started, "seconds": seconds}
        say(f"== {name} took {seconds:.1f} s")
        file.write_json(report)
    return report


def check_paths(inputs: list[Any], outputs: list[str | None]) -> None:
    """`ray job submit --working-dir` starts a job in a temporary copy without git-ignored files."""
    if "working_dir_files" not in Path.cwd().parts:
        return
    missing = [path for path in inputs if isinstance(path, str) and not glob.glob(path)]  # noqa: PTH207
    for path in filter(None, [*outputs, *missing]):
        if "://" not in path and not Path(path).expanduser().is_absolute():
            raise InputError(
                f"{path} is a relative path, but a submitted job runs in a temporary copy of its "
                "--working-dir. Pass an absolute path that every node can reach, or s3://..."
            )


def _check_unoccupied(folder: "Location") -> None:
    is_file = folder.filesystem.get_file_info(folder.path).is_file
    if is_file or any(
        child.name not in CONTENTS and not child.name.startswith(".") for child in folder.children()
    ):
        raise InputError(f"{folder} already holds other files. Choose another --out, or delete it.")


def _stages(
    events: list[str],
    folder: "Location",
    data: JobDataOptions,
    training: TrainOptions,
    job: JobOptions,
) -> Stages:
    """Each stage finds its own finished work, and refuses work done with other settings."""
    dataset, run, hardware = folder / "data", folder / "run", job.of(Hardware)
    preparing = {name: getattr(data, name) for name in {*data.model_fields_set, "min_count"}}
    stages = {
        "prepare": lambda: drim_dist.prepare(events, dataset, **preparing),
        "train": lambda: drim_dist.train(dataset, run, **training.given, **hardware),
    }
    if data.split != "none":
        stages["evaluate"] = lambda: _evaluate(folder, job.of(EvaluateOptions))
    holds_nothing_out = data.split == "none" and training.settings().epochs
    if job.refresh and not holds_nothing_out:
        stages["refresh"] = lambda: drim_dist.refresh(run, dataset, **hardware)
    exporting = job.of(ExportOptions)
    stages["export"] = lambda: drim_dist.export(run, dataset, folder / "candidates", **exporting)
    if job.publish_to:
        stages["publish"] = lambda: drim_dist.publish(
            run, dataset, to=job.publish_to, keep_seen=job.keep_seen
        )
    return stages


def _evaluate(folder: "Location", options: dict[str, Any]) -> Result:
    """Score on a worker, since the driver's node may have no GPU, unless the scores are there."""
    from drim_dist.cluster.crew import call_on_ray
    from drim_dist.models.saved import SavedModel
    from drim_dist.storage import Location

    run, file, device = folder / "run", folder / SCORES, options.pop("device")
    lists = {name: Location(options[name]) for name in ("allow", "block") if options[name]}
    options |= {name: str(each) for name, each in lists.items()}
    request = options | {name: each.checksum() for name, each in lists.items()}
    request["model"] = SavedModel.of_run(run, measured=True).manifest.fingerprint
    if not file.exists() or file.read_json().get("request") != request:
        evaluate = partial(drim_dist.evaluate, run, folder / "data", **options)
        file.write_json(call_on_ray(evaluate, device, folder) | {"request": request})
    return file.read_json()
