"""The recommender in service, replaced when its model or its allow and block lists change."""

import time
from collections.abc import Callable
from typing import Any

from drim_dist.errors import DrimError, InputError
from drim_dist.hardware import local_device
from drim_dist.models.manifest import FRESH, LIVE, MANIFEST, MEASURED
from drim_dist.models.saved import SavedModel
from drim_dist.progress import say
from drim_dist.recommender import Recommender, check_list_options
from drim_dist.retrieval.catalogue import Catalogue
from drim_dist.serving.options import ServeOptions
from drim_dist.serving.versions import history, intact
from drim_dist.storage import Location, Where

RETRY_SECONDS = 30.0
"""A load that failed is tried again this often, in case its cause has passed."""


class LiveModel:
    """One thread calls `refresh`. Any other reads `recommender`, which is always whole and warm."""

    def __init__(self, source: Where, options: ServeOptions) -> None:
        self.source, self.options = Location(source), options
        self.stale: frozenset[str] = frozenset()
        """Of `model` and `lists`, those whose latest change could not be loaded."""
        self._stamps = self._look()
        self._retry_at = time.monotonic() + RETRY_SECONDS
        self.recommender = self._load_first()

    def refresh(self) -> None:
        """Load what has changed. Whatever goes wrong, the last good recommender stays."""
        try:
            stamps = self._look()
        except OSError as error:
            self._fall_behind("model", error)
            return
        changed = {part for part in stamps if stamps[part] != self._stamps[part]}
        if not changed and time.monotonic() < self._retry_at:
            return
        self._stamps, due = stamps, changed | self.stale
        loads: dict[str, Callable[[], Recommender]] = {
            "lists": lambda: self._ready(self.recommender),
            "model": lambda: self._load(intact(self._folders()[0])),
        }
        for part in filter(due.__contains__, loads):
            try:
                self.recommender = loads[part]()
            except Exception as error:
                self._fall_behind(part, error)
            else:
                self.stale -= {part}
                say(f"Loaded the {part}. Serving {self.recommender.model.manifest.fingerprint}.")
        self._retry_at = time.monotonic() + RETRY_SECONDS

    def _look(self) -> dict[str, Any]:
        """Values that change when the model or the lists do."""
        names = (LIVE, f"{FRESH}/{MANIFEST}", f"{MEASURED}/{MANIFEST}", MANIFEST)
        first = next(filter(Location.exists, (self.source / name for name in names)), None)
        lists = [Location(each) for each in (self.options.allow, self.options.block) if each]
        found = [each.filesystem.get_file_info(each.path) for each in lists]
        return {
            "model": first and first.read_bytes(),
            "lists": [(each.size, each.mtime_ns) for each in found],
        }

    def _folders(self) -> list[Location]:
        """The model that should be live, then those that were."""
        published = [self.source / version.path for version in history(self.source)]
        return published or [SavedModel.of_run(self.source).location]

    def _load_first(self) -> Recommender:
        """A server that restarts while the live version is damaged serves the one before it."""
        errors: list[InputError] = []
        for folder in self._folders():
            try:
                model = intact(folder)
            except InputError as error:
                errors.append(error)
                continue
            if errors:
                self._fall_behind("model", errors[0])
            return self._load(model)
        raise errors[0]

    def _load(self, model: SavedModel) -> Recommender:
        model.preload()
        catalogue = Catalogue.choose(model, self.options, local_device(self.options.device))
        return self._ready(Recommender(model, catalogue))

    def _ready(self, recommender: Recommender) -> Recommender:
        check_list_options(recommender.model, self.options)
        restricted = recommender.restricted(self.options.allow, self.options.block)
        restricted.warm_up()
        return restricted

    def _fall_behind(self, part: str, error: Exception) -> None:
        self.stale |= {part}
        reason = error if isinstance(error, DrimError) else repr(error)
        say(f"warning: the {part} could not be loaded, so the last good state is served. {reason}")
