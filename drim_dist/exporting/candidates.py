"""Export every user's candidates. A rerun finishes what is missing, and the manifest comes last."""

import hashlib
from typing import Any

import numpy as np

from drim_dist.data.dataset import Dataset
from drim_dist.errors import DrimError
from drim_dist.exporting.parts import PartWriter, read_summary, write_item_vectors
from drim_dist.exporting.plan import ExportPlan
from drim_dist.hardware import Hardware, local_device
from drim_dist.models.saved import SavedModel
from drim_dist.progress import progress_bar, say
from drim_dist.recommender import check_list_options, model_label, users_at_once
from drim_dist.retrieval.eligibility import allowed_items
from drim_dist.retrieval.options import ExportOptions, RecommendOptions
from drim_dist.retrieval.users import Vocabulary, check_shares_items
from drim_dist.storage import Location, Where

FORMAT_VERSION = 1
MANIFEST, MARKER = "_manifest.json", "_work.json"
SETTINGS = (*RecommendOptions.model_fields, "exact", "vectors")
"""The options that change what is written. The rest may differ when an export is resumed."""
LEAST_PARTS, LEAST_PART_SIZE = 8, 256
"""Even a small export has several parts, so that workers can share it."""


def export(run: Where, data: Where, out: Where, **options: Any) -> dict[str, Any]:
    """Write candidates from a run's newest model, with every event in `data` as history.

    The options are `ExportOptions`. Returns the manifest.
    """
    settings = ExportOptions.parse(**options)
    model, dataset, folder = SavedModel.of_run(run), Dataset(data), Location(out)
    plan = make_plan(model, dataset, folder, settings)
    work = _work(model, dataset, plan)
    with folder.claimed(MARKER, work):
        if pending := plan.pending_parts():
            (folder / MANIFEST).remove()
            if len(pending) < len(plan.parts):
                say(f"Resuming: {len(pending):,} of {len(plan.parts):,} parts are left.")
            _write_parts(plan, pending)
        if not (folder / MANIFEST).exists():
            if settings.vectors:
                write_item_vectors(plan, model)
            (folder / MANIFEST).write_json(_manifest(model, plan, work))
        return {"out": str(folder)} | (folder / MANIFEST).read_json()


def make_plan(
    model: SavedModel, dataset: Dataset, out: Location, options: ExportOptions
) -> ExportPlan:
    """Check all that can be checked before anything is written or any worker starts."""
    if options.workers is None:
        local_device(options.device)
    check_list_options(model, options)
    vocabulary, num_items = Vocabulary(model), model.manifest.num_items
    check_shares_items(dataset, vocabulary)
    allowed = allowed_items(vocabulary.items, num_items, options.allow, options.block)
    share = max(LEAST_PART_SIZE, -(-dataset.num_users // LEAST_PARTS))
    return ExportPlan(
        str(model.location),
        str(dataset.location),
        str(out),
        options.model_copy(update={"allow": None, "block": None}),
        allowed,
        dataset.num_users,
        part_size=min(share, users_at_once(min(options.top_n, num_items))),
    )


def _work(model: SavedModel, dataset: Dataset, plan: ExportPlan) -> dict[str, Any]:
    allowed = plan.allowed
    eligible = None if allowed is None else hashlib.sha256(np.packbits(allowed).data).hexdigest()
    return {
        "model_fingerprint": model.manifest.fingerprint,
        "data_fingerprint": dataset.manifest.fingerprint,
        **{name: getattr(plan.options, name) for name in SETTINGS},
        "eligible_items": eligible,
        "part_size": plan.part_size,
    }


def _write_parts(plan: ExportPlan, pending: list[int]) -> None:
    options = plan.options
    if options.workers is not None:
        from drim_dist.cluster.export import export_on_ray

        export_on_ray(plan, pending, Hardware(workers=options.workers, device=options.device))
        return
    writer = PartWriter(plan.on(local_device(options.device)))
    with progress_bar("Exporting", len(plan.parts), len(plan.parts) - len(pending)) as advance:
        for _ in writer.write_all(pending):
            advance(1)


def _manifest(model: SavedModel, plan: ExportPlan, work: dict[str, Any]) -> dict[str, Any]:
    if missing := plan.pending_parts():
        raise DrimError(
            f"{len(missing):,} parts are missing from {plan.out}. Check that every worker "
            "shares this storage, then run the same command again."
        )
    summaries = [read_summary(plan.file(part)) for part in plan.parts]
    # Parts written on different devices may have used different indexes. The worst is stated.
    index = min((each["index"] for each in summaries), key=lambda each: each["recall"])
    return {
        "format_version": FORMAT_VERSION,
        **{
            name: sum(each[name] for each in summaries)
            for name in ("users", "rows", "fallback_users")
        },
        "top_n": plan.options.top_n,
        "recall": index["recall"],
        "index": index,
        "model": model_label(model),
        "settings": work,
        "parts": [plan.file(part).name for part in plan.parts],
    }
