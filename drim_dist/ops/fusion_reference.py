"""From capsules to interests in plain PyTorch: the definition that the kernel matches."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from drim_dist.ops.routing_reference import EPSILON, Windows


class Fusion(NamedTuple):
    """`x = capsule + blend × mean capsule`, then `output(relu(hidden(x) + context)) + bias`."""

    hidden: Tensor
    """`[2D, D]`."""
    output: Tensor
    """`[D, 2D]`."""
    bias: Tensor
    blend: float
    residual: bool
    """Add `x` to the result."""
    normalised: bool


def interests(
    capsules: Tensor, windows: Windows, context: Tensor, fusion: Fusion, pulls: Tensor
) -> Tensor:
    """The interests `[B, K, D]`, each moved `pulls [B]` of the way to the user's mean interest.

    `context` is `[B, 2D]`, or `[1, 2D]` for all. Inactive capsules must be zero, and what stands
    in the place of their interests means nothing.
    """
    fused = _fuse(capsules + _common(capsules, windows, fusion), context, fusion)
    shares = windows.active(capsules.shape[1]).to(fused.dtype) / windows.num_active[:, None]
    return fused.lerp(shares[:, None] @ fused, pulls[:, None, None].to(fused.dtype))


def read_out(
    capsules: Tensor, windows: Windows, context: Tensor, fusion: Fusion, targets: Tensor
) -> Tensor:
    """Label-aware readout: each example's active interest `[B, D]` that best scores its target.

    The others get no gradient, so only the picked one goes through the MLP with autograd.
    """
    count, num_interests, _ = capsules.shape
    common = _common(capsules, windows, fusion)
    if num_interests > 1:
        with torch.no_grad():
            scores = (_fuse(capsules + common, context, fusion) * targets[:, None]).sum(-1)
            picked = scores.masked_fill_(~windows.active(num_interests), -math.inf).max(1)[1]
            picked += num_interests * torch.arange(count, device=picked.device)
        capsules = capsules.flatten(0, 1).index_select(0, picked)[:, None]
    return _fuse(capsules + common, context, fusion).squeeze(1)


def normalise(vectors: Tensor) -> Tensor:
    return vectors * (vectors.norm(dim=-1, keepdim=True).square() + EPSILON).rsqrt()


def _common(capsules: Tensor, windows: Windows, fusion: Fusion) -> Tensor | float:
    """The taste that a user's interests share."""
    if not fusion.blend:
        return 0.0
    return (capsules.sum(1) * (fusion.blend / windows.num_active[:, None]))[:, None]


def _fuse(mixed: Tensor, context: Tensor, fusion: Fusion) -> Tensor:
    hidden = (mixed @ fusion.hidden.T).add_(context[:, None]).relu_()
    fused = torch.nn.functional.linear(hidden, fusion.output, fusion.bias)
    fused = fused + mixed if fusion.residual else fused
    return normalise(fused) if fusion.normalised else fused
