"""A trained model on disk: safetensors, Parquet and a manifest. It needs no Ray or TorchRec."""

from copy import deepcopy
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import load_file
from torch import Tensor

from drim_dist.errors import InputError
from drim_dist.models.encoder import Encoder, new_encoder
from drim_dist.models.finished import Encode, Interests, with_kernels, with_torch
from drim_dist.models.manifest import FORMAT_VERSION, FRESH, LIVE, MANIFEST, MEASURED, ModelManifest
from drim_dist.models.parts import Parts
from drim_dist.models.profiles import profile_bags
from drim_dist.ops.threads import as_arrays
from drim_dist.ragged import Ragged
from drim_dist.storage import Location, Where


class SavedModel:
    """Rows are this model's own: positions in `item_ids`, `user_ids` and `profile_names`."""

    def __init__(self, folder: Where) -> None:
        self.location = Location(folder)
        try:
            content = (self.location / MANIFEST).read_json()
            if (version := content["format_version"]) > FORMAT_VERSION:
                raise ValueError(f"its format {version} needs a newer drim-dist")
            self.manifest = ModelManifest(**content)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"{folder} is not a model that can be opened: {error}") from None
        self.settings = self.manifest.settings
        self._vectors = self.parts("item-vectors", "vectors")
        self._scales = self.parts("item-vectors", "scales")
        self._user_table = self.parts("user-table", "weight")
        self._encoders: dict[str, Encode] = {}

    @classmethod
    def of_run(cls, run: Where, measured: bool = False) -> Self:
        """The run's freshest model or, if `measured`, the one that has not seen held-out events."""
        run = Location(run)
        if (run / LIVE).exists():
            try:
                version = (run / LIVE).read_json()["live"]
            except (ValueError, LookupError, TypeError):
                raise InputError(f"{run / LIVE} is damaged. Publish a model again.") from None
            return cls(run / version)
        for folder in (run / FRESH, run / MEASURED, run)[measured:]:
            if (folder / MANIFEST).exists() and (folder / "encoder.safetensors").exists():
                return cls(folder)
        raise InputError(f"{run} holds no trained model. Run `drim-dist train`, or let it finish.")

    def preload(self) -> None:
        """Open now what is otherwise opened on first use, so that the files may be deleted."""
        for parts in (self._vectors, self._scales, self._user_table):
            parts.preload()
        self.item_categories  # noqa: B018

    def verify(self) -> None:
        """Refuse a model with a file missing or changed."""
        for name, expected in self.manifest.files.items():
            file = self.location / name
            if not file.exists() or file.checksum() != expected:
                raise InputError(f"{file} is missing or damaged. Restore it, or train again.")

    @cached_property
    def item_ids(self) -> pa.Array:
        return self._column("items", "item_id")

    @cached_property
    def item_counts(self) -> np.ndarray:
        """How many training events each item has."""
        return self._column("items", "count").to_numpy()

    @cached_property
    def item_categories(self) -> np.ndarray:
        return self._column("items", "category_row").to_numpy()

    @cached_property
    def attribute_names(self) -> pa.Array:
        return self._column("attributes", "name")

    @cached_property
    def profile_names(self) -> pa.Array:
        return self._column("profiles", "name")

    @cached_property
    def user_ids(self) -> pa.Array:
        return self._column("users", "user_id")

    @cached_property
    def sample_interests(self) -> Interests:
        """The interests of some real users, on which an approximate index is tuned."""
        sample = load_file((self.location / "sample.safetensors").local())
        return Interests(sample["vectors"].numpy(), sample["active"].numpy())

    def parts(self, matrix: str, key: str) -> Parts:
        return Parts(self.location, self.manifest.files, matrix, key)

    def encoder_weights(self) -> dict[str, Tensor]:
        return load_file((self.location / "encoder.safetensors").local())

    def item_vectors(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Vectors to search by inner product. A history is read without their scales."""
        rows = np.arange(*slice(start, stop).indices(self.manifest.num_items))
        vectors = self._vectors.take(rows)
        vectors *= self._scales.take(rows)[:, None]
        return vectors

    def interests(
        self, histories: Ragged, profiles: Ragged, user_rows: np.ndarray, device: str = "cpu"
    ) -> Interests:
        """Encode histories, oldest first. A user row of -1 is an unknown user."""
        if self.settings.model == "popular":
            ones = np.ones((len(histories), 1, self.manifest.dimension), np.float32)
            return Interests(ones, ones[..., 0] > 0)
        if device not in self._encoders:
            finish = with_kernels if device == "cpu" else with_torch
            self._encoders[device] = finish(deepcopy(self._encoder).to(device))
        fused = self._profiles(profiles, user_rows) if self._encoder.profile else None
        return self._encoders[device](*self._recent(histories), fused)

    @torch.inference_mode()
    def contributions(self, histories: Ragged) -> np.ndarray:
        """The weight `[B, K, L]` of each history item in each interest, newest first."""
        if self.settings.model == "popular":
            return np.zeros((len(histories), 1, self.settings.history_length), np.float32)
        events, lengths = map(torch.from_numpy, self._recent(histories))
        windows = self._encoder.windows(lengths.cumsum(0), lengths)
        return self._encoder.extractor.shares(events.double(), windows).mT.float().numpy()

    def _recent(self, histories: Ragged) -> tuple[np.ndarray, np.ndarray]:
        """The vectors of the events that the model reads, and how many each user has."""
        recent = histories.last(self.settings.history_length)
        return self._vectors.take(recent.flat()), recent.lengths.astype(np.int64, copy=False)

    def _profiles(self, profiles: Ragged, user_rows: np.ndarray) -> np.ndarray:
        known = user_rows if self.settings.user_vectors else None
        rows, weights = as_arrays(profile_bags(profiles, len(self.profile_names), known))
        vectors = self._user_table.take(rows.ravel()).reshape(*rows.shape, self.manifest.dimension)
        return (vectors * weights[..., None]).sum(1, np.float64).astype(np.float32)

    @cached_property
    def _encoder(self) -> Encoder:
        weights = self.encoder_weights()
        settings = self.settings.model_copy(update={"kernels": "auto"})
        encoder = new_encoder(settings, has_profiles="profile.weight" in weights)
        encoder.load_state_dict(weights)
        return encoder.double().requires_grad_(False)

    def _column(self, table: str, column: str) -> pa.Array:
        with pq.ParquetFile((self.location / f"{table}.parquet").local()) as file:
            return file.read([column])[column].combine_chunks()
