"""One training step: a batch, its loss, and the update of the encoder and the tables."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim.adam import adam

from drim_dist.ops import softmax_numba, softmax_reference
from drim_dist.ops.bags_reference import ADAM_DECAYS, OPTIMISER_EPSILON
from drim_dist.ops.softmax_reference import Negatives
from drim_dist.training.examples import Batch, Examples
from drim_dist.training.local import LocalTable
from drim_dist.training.network import Network
from drim_dist.training.replay import Replay
from drim_dist.training.sampling import Dropout, Sampler, gaps, scramble, step_key
from drim_dist.training.task import Material
from drim_dist.training.warm_start import new_events

ANONYMOUS_ONE_IN = 8
"""This share of examples hides its user, so that the model also serves unknown users well."""


class Learner:
    def __init__(self, network: Network, material: Material) -> None:
        self.network, self.settings, self.world = network, network.settings, network.world
        settings, device = self.settings, self.world.device
        self.examples = Examples(material.training, settings, self.world, new_events(material))
        self.item_rows = torch.from_numpy(material.dataset.item_rows).to(device)
        self.sampler = Sampler(material.item_counts, settings, device)
        self.typical_loss = 0.6 * math.log(np.count_nonzero(material.item_counts))
        fused = settings.fused_on(device.type)
        self.softmax = (softmax_numba if fused else softmax_reference).sampled_softmax
        self.dropout = Dropout(settings.dropout, settings.dimension, device)

        # The encoder's weights are views of one vector: one exchange and one update a step.
        self.parameters = [each for each in network.encoder.parameters() if each.requires_grad]
        weight = parameters_to_vector(self.parameters).detach()
        vector_to_parameters(weight, self.parameters)
        self.dense = {
            "weight": weight,
            "means": torch.zeros_like(weight),
            "squares": torch.zeros_like(weight),
            "steps": torch.zeros((), device=device),
            "loss_sum": torch.zeros((), device=device),
        }
        # Freeing one large block makes glibc keep each step's scratch memory for the next step,
        # instead of returning it to the system and faulting it in again.
        torch.empty(31 << 20, dtype=torch.uint8)
        self._step, self._key = torch.zeros(2, dtype=torch.int64, device=device)
        can_replay = device.type == "cuda" and isinstance(network.tables["item"], LocalTable)
        self._replay = Replay(self._learn) if can_replay else None

    def step(self, step: int) -> int:
        """Learn from the run's batch number `step`, and return how many examples it has."""
        epoch, within = divmod(step, self.examples.steps_per_epoch)
        if epoch != self.examples.epoch:
            self.examples.shuffle(epoch)
            if self._replay:
                self._replay.reset(max(self.examples.num_events))
        self._step.fill_(within)
        self._key.fill_(step_key(self.settings.seed, step))
        for table in self.network.tables.values():
            table.begin_step(step + 1, self.settings.table_learning_rate)
        with _tf32():
            if self._replay:
                self._replay()
            else:
                self._learn(self.examples.num_events[within])
        return self.examples.size(within)

    def _learn(self, num_events: int) -> None:
        batch = self.examples.batch(self._step, num_events)
        losses, penalties = self.losses(batch)
        # p^focus, relative to a fixed p: a batch's own mean would have to cross the ranks.
        weights = (self.settings.focus * (self.typical_loss - losses.detach())).exp()
        (((weights * losses + penalties) * batch.used).sum() / self.examples.batch_size).backward()
        loss = (losses.detach() * batch.used).sum()
        gradients = [each.grad.flatten() for each in self.parameters]  # type: ignore[union-attr]
        self.network.encoder.zero_grad()
        summed = self.world.sum(torch.cat([*gradients, loss[None]]))
        dense = self.dense
        dense["loss_sum"] += summed[-1]
        adam(
            params=[dense["weight"]],
            grads=[summed[:-1]],
            exp_avgs=[dense["means"]],
            exp_avg_sqs=[dense["squares"]],
            max_exp_avg_sqs=[],
            state_steps=[dense["steps"]],
            fused=True,
            amsgrad=False,
            beta1=ADAM_DECAYS[0],
            beta2=ADAM_DECAYS[1],
            lr=self.settings.learning_rate,
            weight_decay=0.0,
            eps=OPTIMISER_EPSILON,
            maximize=False,
        )

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each example's sampled softmax, and its weighted separator."""
        encoder, key = self.network.encoder, self._key
        rows = self.item_rows[batch.events]
        events, negatives = self._look_up(rows, batch)
        targets = events.index_select(0, batch.targets)
        lookahead = self.settings.lookahead
        hidden = gaps(key, batch.places, batch.lengths, lookahead) if lookahead else 0
        windows = encoder.windows(batch.targets - hidden, batch.lengths - hidden)
        capsules, penalties = encoder.extractor(self.dropout(events, key, batch.events), windows)
        named = batch.used & (scramble(batch.places + scramble(key + 2)) % ANONYMOUS_ONE_IN != 0)
        profiles = self.network.profiles(batch.user_rows, named)
        queries = encoder.read_out(capsules, windows, profiles, targets) / self.settings.temperature
        positives = (queries * targets).sum(1)
        return self.softmax(queries, positives, rows[batch.targets], negatives), penalties

    def _look_up(self, event_rows: Tensor, batch: Batch) -> tuple[Tensor, Negatives]:
        """The events' vectors and this step's negatives, in one visit to the table."""
        drawn = self.sampler.draw(self._key, batch.places)
        drawn_used = batch.used[:, None] if drawn.ndim > 1 else batch.used.new_ones(())
        used = torch.cat([batch.events_used, drawn_used.expand_as(drawn).flatten()])
        vectors = self.network.items(torch.cat([event_rows, drawn.flatten()]), used)
        events, negatives = vectors.split([len(event_rows), drawn.numel()])
        log_expected = self.sampler.log_expected[drawn]
        return events, Negatives(drawn, negatives.unflatten(0, drawn.shape), log_expected)


@contextmanager
def _tf32() -> Iterator[None]:
    """Let a GPU's matrix units round a step's products. Dropout is far noisier; search is exact."""
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = before
