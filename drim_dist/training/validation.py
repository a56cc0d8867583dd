"""Score the model on held-out events while it trains. Each rank searches its own items."""

from dataclasses import replace

import numpy as np

from drim_dist.data.dataset import HeldOut
from drim_dist.evaluation.metrics import per_user
from drim_dist.ragged import Ragged
from drim_dist.retrieval.search import Queries
from drim_dist.training.network import Network
from drim_dist.training.newcomers import fair_scales

TOP_N = 50
GOAL = f"ndcg@{TOP_N}"
"""The measure that picks the best weights. It is smoother than a hit rate."""


def validate(network: Network, held_out: HeldOut) -> dict[str, float]:
    shelf, queries = network.shelf(), held_out_queries(network, held_out)
    scales = fair_scales(network, shelf, queries, np.ones(network.num_items, np.float32))
    rows = shelf.search(queries, TOP_N, scales).rows
    scores = per_user(rows, held_out.targets, TOP_N)
    return {f"{name}@{TOP_N}": float(values.mean()) for name, values in scores.items()}


def held_out_queries(network: Network, held_out: HeldOut) -> Queries:
    queries = network.queries(held_out.histories, held_out.user_rows)
    nothing = Ragged.empty(len(queries))
    return replace(queries, excluded=nothing) if held_out.mostly_repeats() else queries
