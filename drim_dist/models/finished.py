"""A finished encoder as a function from arrays to interests, for a CPU or a GPU.

A user's interests must not depend on the rest of the batch, or a list could change its order. The
CPU kernels promise that. Whatever PyTorch computes is in float64, which hides its rounding.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from drim_dist.models.encoder import Encoder
from drim_dist.ops import fusion_numba
from drim_dist.ops.threads import as_arrays
from drim_dist.ops.tiles import linear, packed


class Interests(NamedTuple):
    vectors: np.ndarray
    """float32 `[B, K, D]`."""
    active: np.ndarray
    """bool `[B, K]`."""


Encode = Callable[[np.ndarray, np.ndarray, np.ndarray | None], Interests]
"""Takes the histories' vectors one after another, their lengths, and any profiles `[B, D]`."""


def with_kernels(encoder: Encoder) -> Encode:
    """A call into PyTorch costs more than the arithmetic of one user, so this makes none."""
    extract, layers = encoder.extractor.on_arrays(), fusion_numba.Layers.of(encoder.fusion)
    counts = encoder.num_active.numpy()
    pulls, bias = as_arrays((encoder.pulls.float(), encoder.hidden.bias.float()[None]))
    actives = np.arange(encoder.extractor.num_interests) < counts[:, None]
    profile = packed(encoder.profile.weight.numpy()) if encoder.profile else np.empty(0)

    def encode(events: np.ndarray, lengths: np.ndarray, profiles: np.ndarray | None) -> Interests:
        num_active = counts[lengths]
        capsules = extract(events, lengths.cumsum(), lengths, num_active)
        context = bias if profiles is None else linear(profiles, profile, bias.size) + bias
        vectors = fusion_numba.interests(capsules, num_active, context, layers, pulls[lengths])
        return Interests(vectors, actives[lengths])

    return encode


def with_torch(encoder: Encoder) -> Encode:
    device = encoder.pulls.device

    @torch.inference_mode()
    def encode(events: np.ndarray, lengths: np.ndarray, profiles: np.ndarray | None) -> Interests:
        def moved(array: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(array).to(device)

        windows = encoder.windows(moved(lengths.cumsum()), moved(lengths))
        fused = None if profiles is None else moved(profiles).double()
        vectors, active = encoder(moved(events).double(), windows, fused)
        return Interests(vectors.float().cpu().numpy(), active.cpu().numpy())

    return encode
