"""Score the model on held-out events while it trains. Each rank searches its own items."""

import numpy as np
import torch

from drim_dist.data.dataset import HeldOut
from drim_dist.evaluation.metrics import per_user
from drim_dist.ragged import Ragged
from drim_dist.retrieval.exact import ExactIndex
from drim_dist.retrieval.merge import merge_candidates
from drim_dist.retrieval.search import retrieve
from drim_dist.training.network import Network

TOP_N = 50
GOAL = f"ndcg@{TOP_N}"
"""The measure that picks the best weights. It is smoother than a hit rate."""


@torch.no_grad()
def validate(network: Network, held_out: HeldOut) -> dict[str, float]:
    first_row, vectors = network.catalogue()
    index = ExactIndex(vectors, first_row)
    found = retrieve(index, *_interests(network, held_out), _not_wanted_again(held_out), TOP_N)
    rows = merge_candidates(network.world.gather(found), TOP_N).rows
    scores = per_user(rows, held_out.targets, TOP_N)
    return {f"{name}@{TOP_N}": float(values.mean()) for name, values in scores.items()}


def _interests(network: Network, held_out: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    device = network.world.device
    recent = held_out.histories.last(network.settings.history_length)
    distinct, places = torch.from_numpy(recent.flat()).to(device).unique(return_inverse=True)
    lengths = torch.from_numpy(recent.lengths).to(device)
    vectors, active = network.encoder(
        network.items(distinct).index_select(0, places),
        network.encoder.windows(lengths.cumsum(0), lengths),
        network.profiles(torch.from_numpy(held_out.user_rows).to(device)),
    )
    return vectors.cpu().numpy(), active.cpu().numpy()


def _not_wanted_again(held_out: HeldOut) -> Ragged:
    """Seen items are left out, unless this log's users mostly come back to them."""
    seen, wanted = (
        each.owners() << 32 | each.flat() for each in (held_out.histories, held_out.targets)
    )
    repeats = np.isin(wanted, seen).mean()
    return Ragged.empty(len(held_out.user_rows)) if repeats > 0.5 else held_out.histories
