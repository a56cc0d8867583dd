"""`publish` and `rollback`: the only two writers of a published folder."""

from datetime import UTC, datetime
from typing import Any

from drim_dist.data.dataset import Dataset
from drim_dist.errors import InputError
from drim_dist.models.manifest import FRESH, MANIFEST, MEASURED
from drim_dist.models.saved import SavedModel
from drim_dist.progress import say
from drim_dist.serving.gate import Gate, Verdict, check_files
from drim_dist.serving.options import GateRefused, PublishOptions
from drim_dist.serving.versions import Version, copy_model, history, intact, prune, switch
from drim_dist.storage import Location, Where

MARKER = "published.json"
FORMAT_VERSION = 1


def publish(run: Where, data: Where, to: Where, **options: Any) -> dict[str, Any]:
    """Put a run through the gate, and make its newest model the live one in the folder `to`.

    The options are `PublishOptions`. A refusal raises `GateRefused`, and changes nothing.
    """
    settings = PublishOptions.parse(**options)
    folder, models, dataset = Location(to), _model_folders(Location(run)), Dataset(data)
    with folder.claimed(MARKER, {"format_version": FORMAT_VERSION}):
        earlier, verdicts = history(folder), [check_files(models)]
        if verdicts[0].outcome == "failed":
            raise _refusal(folder, earlier, verdicts, "")
        measured, shipped = SavedModel(models[0]), SavedModel(models[-1])
        if earlier and earlier[0].fingerprint == shipped.manifest.fingerprint:
            _mend(folder / earlier[0].path, shipped)
            return _result("unchanged", folder, earlier, verdicts)
        live = folder / earlier[0].path if earlier else None
        verdicts += Gate(dataset, settings).verdicts(measured, shipped, live)
        failed = any(each.outcome == "failed" for each in verdicts)
        if failed and not settings.force:
            raise _refusal(folder, earlier, verdicts, " To publish anyway, pass --force.")
        new = Version(
            fingerprint=shipped.manifest.fingerprint,
            published_at=datetime.now(UTC),
            run=str(Location(run)),
            verdicts=[each._asdict() for each in verdicts],
        )
        versions = [new, *(each for each in earlier if each.path != new.path)][: settings.keep]
        copy_model(shipped, folder / new.path)
        switch(folder, versions)
        prune(folder, versions)
        return _result("forced" if failed else "published", folder, versions, verdicts)


def rollback(published: Where) -> dict[str, Any]:
    """Make the version before the live one live again. One that is damaged is passed over."""
    folder = Location(published)
    if not history(folder):
        raise InputError(f"Nothing is published in {folder}. Pass the --to of `drim-dist publish`.")
    with folder.locked():
        withdrawn, *earlier = history(folder)
        for at, version in enumerate(earlier):
            try:
                intact(folder / version.path)
            except InputError as error:
                say(f"warning: passing over version {version.fingerprint}. {error}")
                continue
            switch(folder, earlier[at:])
            result = _result("rolled back", folder, earlier[at:], [])
            return result | {"withdrawn": withdrawn.fingerprint}
    raise InputError(
        f"{folder} holds no intact version before {withdrawn.fingerprint}, which stays live. "
        "Publish another run instead."
    )


def _model_folders(run: Location) -> list[Location]:
    """The measured model, then any refreshed one. Damage must not make either go unnoticed."""
    found = [run / name for name in (MEASURED, FRESH) if (run / name / MANIFEST).exists()]
    return found or [SavedModel.of_run(run).location]


def _mend(copy: Location, model: SavedModel) -> None:
    try:
        intact(copy)
    except InputError:
        say(f"The live model's files in {copy} are damaged, so they are copied again.")
        copy_model(model, copy)


def _result(
    status: str, folder: Location, versions: list[Version], verdicts: list[Verdict]
) -> dict[str, Any]:
    return {
        "status": status,
        "folder": str(folder),
        "live": versions[0].fingerprint if versions else None,
        "earlier": [each.fingerprint for each in versions[1:]],
        "verdicts": [each._asdict() for each in verdicts],
    }


def _refusal(
    folder: Location, versions: list[Version], verdicts: list[Verdict], remedy: str
) -> GateRefused:
    reasons = " ".join(f"{v.test}: {v.detail}" for v in verdicts if v.outcome == "failed")
    return GateRefused(
        f"The gate refused the model, and {folder} is unchanged. {reasons}{remedy}",
        _result("refused", folder, versions, verdicts),
    )
