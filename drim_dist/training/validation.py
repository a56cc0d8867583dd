"""Score the model on held-out events while it trains. Each rank searches its own items."""

from drim_dist.data.dataset import HeldOut
from drim_dist.evaluation.metrics import per_user
from drim_dist.ragged import Ragged
from drim_dist.retrieval.exact import ExactIndex
from drim_dist.retrieval.merge import merge_candidates
from drim_dist.retrieval.search import retrieve
from drim_dist.training.network import Network
from drim_dist.training.newcomers import fair_catalogue

TOP_N = 50
GOAL = f"ndcg@{TOP_N}"
"""The measure that picks the best weights. It is smoother than a hit rate."""


def validate(network: Network, held_out: HeldOut) -> dict[str, float]:
    interests = network.interests(held_out.histories, held_out.user_rows)
    first_row, vectors = fair_catalogue(network, *interests)
    index = ExactIndex(vectors, first_row)
    nothing = Ragged.empty(len(held_out.user_rows))
    excluded = nothing if held_out.mostly_repeats() else held_out.histories
    found = retrieve(index, *interests, excluded, TOP_N)
    rows = merge_candidates(network.world.gather(found), TOP_N).rows
    scores = per_user(rows, held_out.targets, TOP_N)
    return {f"{name}@{TOP_N}": float(values.mean()) for name, values in scores.items()}
