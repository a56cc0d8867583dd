"""One training step: a batch, its loss, and the update of the encoder and the tables."""

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim.adam import adam

from drim_dist.models.matching import Sampled, pick_interest, sampled_softmax
from drim_dist.ops.bags_reference import ADAM_DECAYS, OPTIMISER_EPSILON
from drim_dist.training.examples import Batch, Examples
from drim_dist.training.local import LocalTable
from drim_dist.training.network import Network
from drim_dist.training.replay import Replay
from drim_dist.training.sampling import Dropout, Negatives, scramble, step_key
from drim_dist.training.task import Material

ANONYMOUS_ONE_IN = 8
"""This share of examples hides its user, so that the model also serves unknown users well."""


class Learner:
    def __init__(self, network: Network, material: Material) -> None:
        self.network, self.settings, self.world = network, network.settings, network.world
        settings, device = self.settings, self.world.device
        self.examples = Examples(material.training, settings, self.world)
        self.item_rows = torch.from_numpy(material.dataset.item_rows).to(device)
        self.negatives = Negatives(material.item_counts, settings, device)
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
        if self._replay:
            self._replay()
        else:
            self._learn(self.examples.num_events[within])
        return self.examples.size(within)

    def _learn(self, num_events: int) -> None:
        batch = self.examples.batch(self._step, num_events)
        loss = (self.losses(batch) * batch.used).sum()
        (loss / self.examples.batch_size).backward()
        gradients = [each.grad.flatten() for each in self.parameters]  # type: ignore[union-attr]
        self.network.encoder.zero_grad()
        summed = self.world.sum(torch.cat([*gradients, loss.detach()[None]]))
        dense = self.dense
        dense["loss_sum"] += summed[-1]
        adam(
            *([each] for each in (dense["weight"], summed[:-1], dense["means"], dense["squares"])),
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

    def losses(self, batch: Batch) -> Tensor:
        """Each example's sampled softmax, plus its weighted separator."""
        encoder, key = self.network.encoder, self._key
        events, targets, negatives = self._look_up(batch)
        windows = encoder.windows(batch.targets, batch.lengths)
        capsules, penalties = encoder.extractor(self.dropout(events, key, batch.events), windows)
        named = batch.used & (scramble(batch.places + scramble(key + 2)) % ANONYMOUS_ONE_IN != 0)
        context = encoder.context(self.network.profiles(batch.user_rows, named))

        # Only the picked interest gets a gradient, so only it goes through the MLP with autograd.
        if capsules.shape[1] > 1:
            with torch.no_grad():
                active = windows.active(capsules.shape[1])
                picked = pick_interest(encoder.fuse(capsules, context), active, targets.vectors)
            capsules = capsules.take_along_dim(picked[:, None, None], 1)
        queries = encoder.fuse(capsules, context).squeeze(1) / self.settings.temperature
        return sampled_softmax(queries, targets, negatives) + penalties

    def _look_up(self, batch: Batch) -> tuple[Tensor, Sampled, Sampled]:
        """The vectors of the events, the targets and the negatives, in one visit to the table."""
        rows, drawn = self.item_rows[batch.events], self.negatives.draw(self._key, batch.places)
        drawn_used = batch.used[:, None] if drawn.ndim > 1 else batch.used.new_ones(())
        used = torch.cat([batch.events_used, drawn_used.expand_as(drawn).flatten()])
        vectors = self.network.items(torch.cat([rows, drawn.flatten()]), used)
        events, negatives = vectors.split([len(rows), drawn.numel()])
        corrections, target_rows = self.negatives.log_expected, rows[batch.targets]
        return (
            events,
            Sampled(target_rows, events.index_select(0, batch.targets), corrections[target_rows]),
            Sampled(drawn, negatives.unflatten(0, drawn.shape), corrections[drawn]),
        )
