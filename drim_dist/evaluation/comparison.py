"""`compare`: train several models under one recipe, score them alike, and write up the result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from drim_dist.config import Settings, TrainOptions, defaults_for
from drim_dist.data.dataset import Dataset
from drim_dist.errors import InputError
from drim_dist.evaluation.diagnostics import SAMPLE_USERS, Probe, users_to_test
from drim_dist.evaluation.options import MODELS, CompareOptions, RecipeOptions
from drim_dist.evaluation.portraits import portraits
from drim_dist.evaluation.report import html_report, markdown_table
from drim_dist.evaluation.scoring import Metrics, evaluate_users
from drim_dist.evaluation.study import LIST_LENGTHS, Entry, Study
from drim_dist.hardware import Device, Hardware
from drim_dist.models.manifest import MANIFEST, MEASURED
from drim_dist.models.saved import SavedModel
from drim_dist.progress import say
from drim_dist.runs import train
from drim_dist.storage import Location, Where


def compare(data: Where, out: Where, **choices: Any) -> dict[str, Any]:
    """Train the chosen models, or resume that, and write their table and report into `out`.

    Keywords are the flags of `drim-dist compare`, or the name of any setting.
    """
    options = CompareOptions.take(choices)
    hardware = Hardware.take(choices)
    dataset, out = Dataset(data), Location(out)
    users_to_test(dataset)
    recipe = _recipe(choices, dataset)
    shared = {name: value for name, value in recipe.decisive.items() if name != "model"}
    with out.claimed("comparison.json", {"data": dataset.manifest.fingerprint} | shared):
        names = [name for name in MODELS if name in options.models or _is_trained(out, name)]
        for number, name in enumerate(names, 1):
            state = "already trained" if _is_trained(out, name) else "training"
            say(f"[{number}/{len(names)}] {name}: {state}")
            settings = recipe.model_dump() | {"model": name}
            train(data, _run(out, name), **settings, **hardware.given)
        # With workers, the GPUs may all be on other machines.
        device = "auto" if hardware.workers and hardware.device == "cuda" else hardware.device
        study = _study(dataset, out, names, recipe, options, device)
        say("Drawing the report")
        _write_text(out / "table.md", markdown_table(study))
        (out / "table.json").write_json(study.summary)
        _write_text(out / "report.html", html_report(study))
    return study.summary | {"table": str(out / "table.md"), "report": str(out / "report.html")}


def _recipe(choices: dict[str, Any], dataset: Dataset) -> Settings:
    flags = RecipeOptions.take(choices).given
    defaults = defaults_for(dataset.manifest.num_events)
    recipe = TrainOptions.parse(**flags).settings(defaults, **choices)
    if "model" in recipe.model_fields_set:
        raise InputError(
            f"The settings name the model {recipe.model}, but a comparison's recipe is for all "
            "of its models. Leave `model` out, and choose with --models."
        )
    return recipe


def _study(
    dataset: Dataset,
    out: Location,
    names: Sequence[str],
    recipe: Settings,
    options: CompareOptions,
    device: Device,
) -> Study:
    """Measure one model at a time, so that only one index is in memory."""
    scores, entries = {}, {}
    size, keep_seen = min(options.max_users, SAMPLE_USERS), options.keep_seen
    for name in names:
        say(f"Scoring {name}")
        user_rows, baselines = _scores(dataset, out, name, options, device)
        scores[name] = baselines.pop("model")
        probe = Probe.of_run(
            _run(out, name), dataset, size=size, keep_seen=keep_seen, device=device
        )
        entries[name] = Entry(probe.model.manifest, probe.diagnose(), portraits(probe))
        del probe
    if "popular" in names:
        del baselines["popularity"]
    return Study(dataset, recipe, keep_seen, user_rows, baselines | scores, entries)


def _scores(
    dataset: Dataset, out: Location, name: str, options: CompareOptions, device: Device
) -> tuple[np.ndarray, dict[str, Metrics]]:
    """The scored users, and the results of the model and the baselines, which a rerun reuses."""
    run = _run(out, name)
    fingerprint = SavedModel.of_run(run, measured=True).manifest.fingerprint
    seen = "kept" if options.keep_seen else "excluded"
    file = out / "scores" / f"{name}-{fingerprint}-{options.max_users}-{seen}.npz"
    if not file.exists():
        rules = options.model_dump(exclude={"models"}) | {"exact": True, "device": device}
        found = evaluate_users(run, dataset.location, top_n=LIST_LENGTHS, **rules)
        arrays: dict[str, Any] = {
            f"{ranker}.{metric}": values
            for ranker, metrics in (found.baselines | {"model": found.model}).items()
            for metric, values in metrics.items()
        }
        with file.writing() as path:
            np.savez_compressed(path, user_rows=found.user_rows, **arrays)
    with np.load(file.local()) as saved:
        arrays = dict(saved)
    user_rows, results = arrays.pop("user_rows"), dict[str, Metrics]()
    for key, values in arrays.items():
        ranker, metric = key.split(".")
        results.setdefault(ranker, {})[metric] = values
    return user_rows, results


def _run(out: Location, name: str) -> Location:
    return out / "runs" / name


def _is_trained(out: Location, name: str) -> bool:
    return (_run(out, name) / MEASURED / MANIFEST).exists()


def _write_text(file: Location, text: str) -> None:
    with file.writing() as path:
        path.write_text(text, encoding="utf-8")
