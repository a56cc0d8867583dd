"""A published folder: whole models under `versions/`, and one small file that names the live one.

A version is complete before that file names it, and the file is replaced in one step. So a reader
finds the old model or the new one, on a disk or an object store, wherever a writer is stopped.
"""

import shutil
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from drim_dist.errors import InputError
from drim_dist.models.manifest import LIVE, MANIFEST
from drim_dist.models.saved import SavedModel
from drim_dist.retrieval.catalogue import Catalogue
from drim_dist.retrieval.options import SearchOptions
from drim_dist.retrieval.partitioning import INDEX_FILE
from drim_dist.storage import Location

VERSIONS = "versions"


class Version(BaseModel):
    fingerprint: str = Field(pattern=r"^[0-9a-f]+$")
    published_at: datetime
    run: str
    verdicts: list[dict[str, Any]]

    @property
    def path(self) -> str:
        return f"{VERSIONS}/{self.fingerprint}"


class _Record(BaseModel):
    live: str
    versions: list[Version] = Field(min_length=1)


def history(folder: Location) -> list[Version]:
    """The live version, then those that `rollback` would return to."""
    file = folder / LIVE
    if not file.exists():
        return []
    try:
        return _Record.model_validate_json(file.read_bytes()).versions
    except ValueError:
        raise InputError(f"{file} is damaged. Delete it, and publish again.") from None


def switch(folder: Location, versions: list[Version]) -> None:
    """Make the first of `versions` live."""
    (folder / LIVE).write_json(
        _Record(live=versions[0].path, versions=versions).model_dump(mode="json")
    )


def intact(folder: Location) -> SavedModel:
    """The model in `folder`, once every file has matched its checksum."""
    model = SavedModel(folder)
    model.verify()
    return model


def copy_model(model: SavedModel, target: Location) -> None:
    """Copy a model with its index, so that no server has to build one, and check the copy."""
    index = [INDEX_FILE] if (model.location / INDEX_FILE).exists() else []
    for name in [*model.manifest.files, *index, MANIFEST]:
        with (target / name).writing() as path:
            shutil.copyfile((model.location / name).local(), path)
    Catalogue.choose(intact(target), SearchOptions(), "cpu")


def prune(folder: Location, kept: list[Version]) -> None:
    """Delete versions that are too old, were rolled back, or were never finished."""
    names = {version.fingerprint for version in kept}
    for child in (folder / VERSIONS).children():
        if child.name not in names:
            child.remove()
