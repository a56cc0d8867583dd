"""An embedding table whose rows are divided among the ranks by TorchRec."""

import logging
import warnings
from functools import partial

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch import Tensor, nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.comm_ops import set_gradient_division
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import (
    EmbeddingModuleShardingPlan,
    EnumerableShardingSpec,
    NoWait,
    ParameterSharding,
    ShardingPlan,
    ShardMetadata,
)

from drim_dist.ops.bags_reference import OPTIMISER_EPSILON, Bags
from drim_dist.training.gloo_exchange import ReduceScatter
from drim_dist.training.tables import TableSpec
from drim_dist.training.world import World

# FBGEMM's name for each optimiser, and our names for its moments in FBGEMM's order.
_OPTIMISERS = {
    "adagrad": (EmbOptimType.EXACT_ROWWISE_ADAGRAD, ["squares"]),
    "adam": (EmbOptimType.ADAM, ["means", "squares"]),
    "sgd": (EmbOptimType.EXACT_SGD, []),
}
_WIDTH_MULTIPLE = {"cpu": 1, "cuda": 4}


class ShardedTable:
    """A `Table` in a `DistributedModelParallel`, updated by FBGEMM's fused optimiser.

    Each rank holds one block of rows. The last blocks are padded, so that none is empty.
    """

    def __init__(self, spec: TableSpec, world: World) -> None:
        self.spec = spec
        block = max(1, -(-spec.num_rows // world.size))
        self.rows = range(spec.num_rows)[block * world.rank : block * (world.rank + 1)]
        width = spec.dimension + -spec.dimension % _WIDTH_MULTIPLE[world.device.type]
        # Row-wise Adagrad averages g² over the padded width. Multiplying the gradient by this,
        # and dividing the rate by it, gives the moments and the update of the unpadded table.
        self._boost = (width / spec.dimension) ** 0.5 if spec.optimiser == "adagrad" else 1.0

        _quieten_torchrec()
        set_gradient_division(False)
        self._module = _shard(spec, world, block, width)
        self._kernel = self._module.module._lookups[0]._emb_modules[0].emb_module
        # Bag weights are constants. Unless told so, FBGEMM spends half its time on their gradient.
        constant = torch.zeros(1, dtype=torch.int32, device=world.device)
        self._kernel.forward = partial(self._kernel.forward, feature_requires_grad=constant)
        if world.size > 1 and world.device.type == "cpu":
            self._module.module._output_dists = [
                lambda parts, _: NoWait(ReduceScatter.apply(parts))
            ]
        self.begin_step(1, spec.learning_rate)

    def __call__(self, bags: Bags) -> Tensor:
        self._kernel.iter_cpu.fill_(self._step - 1)  # FBGEMM counts each look-up as a step.
        self._kernel.iter.fill_(self._step - 1)
        sums = self._module(_jagged(self.spec.name, bags)).values()
        if sums.shape[1] == self.spec.dimension:
            return sums
        if sums.requires_grad:
            sums.register_hook(lambda gradient: gradient * self._boost)
        return sums[:, : self.spec.dimension].contiguous()

    def state(self) -> dict[str, Tensor]:
        names = ["weight", *_OPTIMISERS[self.spec.optimiser][1]]
        (weight,) = self._kernel.split_embedding_weights()
        moments = [moment for each in self._kernel.split_optimizer_states() for moment in each]
        real = slice(len(self.rows)), slice(self.spec.dimension)
        return {
            name: padded[real[: padded.ndim]]
            for name, padded in zip(names, [weight, *moments], strict=True)
        }

    def begin_step(self, step: int, learning_rate: float) -> None:
        self._step = step
        self._kernel.set_learning_rate(learning_rate / self._boost)


def _shard(spec: TableSpec, world: World, block: int, width: int) -> DistributedModelParallel:
    table = EmbeddingBagConfig(
        name=spec.name,
        num_embeddings=block * world.size,
        embedding_dim=width,
        feature_names=[spec.name],
        init_fn=nn.init.zeros_,
    )
    # TorchRec's planner takes a rank's GPU to be `rank % GPUs per node`, which Ray may not.
    shards = [
        ShardMetadata([block * rank, 0], [block, width], f"rank:{rank}/{device}")
        for rank, device in enumerate(world.gather(world.device))
    ]
    sharding = ParameterSharding(
        # A single block of rows is the whole table, and naming it so skips the sorting of ids.
        sharding_type="row_wise" if world.size > 1 else "table_wise",
        compute_kernel="fused",
        ranks=list(range(world.size)),
        sharding_spec=EnumerableShardingSpec(shards),
    )
    optimiser = {"optimizer": _OPTIMISERS[spec.optimiser][0], "eps": OPTIMISER_EPSILON}
    return DistributedModelParallel(
        EmbeddingBagCollection([table], is_weighted=True, device=torch.device("meta")),
        device=world.device,
        plan=ShardingPlan({"": EmbeddingModuleShardingPlan({spec.name: sharding})}),
        sharders=[EmbeddingBagCollectionSharder(fused_params=optimiser)],
        init_data_parallel=False,
    )


def _jagged(name: str, bags: Bags) -> KeyedJaggedTensor:
    """The bags without their empty places."""
    used = bags.weights != 0
    places = used.reshape(-1).nonzero().squeeze(1)
    return KeyedJaggedTensor(
        keys=[name],
        values=bags.rows.reshape(-1).index_select(0, places),
        weights=bags.weights.reshape(-1).index_select(0, places),
        lengths=used.sum(1, dtype=torch.int32),
        length_per_key=[len(places)],
    )


def _quieten_torchrec() -> None:
    """Hide warnings about TorchRec's own use of torch, which a user can do nothing about."""
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)
