from functools import partial

import pytest
import torch

from drim_dist.config import PRESETS, Settings
from drim_dist.storage import Location
from drim_dist.training.learner import Learner
from drim_dist.training.local import LocalTable
from drim_dist.training.network import Network
from drim_dist.training.task import Material, Task
from drim_dist.training.world import World

recipes = pytest.mark.parametrize("preset", ["default", "paper-ours"])


def new_learner(data, preset, device="cpu", **settings):
    settings = Settings(**PRESETS[preset] | {"dimension": 12, "batch_size": 100} | settings)
    material = Material(Task(Location(data), settings, Location(data), "unused"))
    world = World(device=torch.device(device))
    make_table = partial(LocalTable, device=world.device, fused=settings.kernels == "auto")
    return Learner(Network(material, world, make_table), material)


def weights_after(learner, num_steps):
    for step in range(num_steps):
        learner.step(step)
    tables = learner.network.tables.values()
    return [learner.dense["weight"].cpu(), *(table.state()["weight"].cpu() for table in tables)]


def assert_alike(ours, theirs, tolerance=1e-3):
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).norm() < tolerance * other.norm()


@recipes
def test_fused_steps_match_plain_pytorch(shop_data, preset):
    fused, plain = (
        new_learner(shop_data, preset, kernels=name, lookahead=4) for name in ("auto", "reference")
    )
    assert_alike(weights_after(fused, 4), weights_after(plain, 4))


@recipes
def test_padding_the_events_changes_nothing(shop_data, preset):
    padded = new_learner(shop_data, preset)
    padded.examples.shuffle(0)
    padded.examples.num_events = [count + 57 for count in padded.examples.num_events]
    assert_alike(weights_after(padded, 3), weights_after(new_learner(shop_data, preset), 3))


@recipes
def test_a_step_never_reads_a_value_on_the_host(shop_data, preset, monkeypatch):
    """Tensors on the meta device have no values, so whatever would make a GPU wait raises."""
    updates = []
    monkeypatch.setattr("drim_dist.training.learner.adam", lambda grads, **_: updates.extend(grads))
    learner = new_learner(shop_data, preset, "meta", kernels="reference", lookahead=4)
    learner.step(0)
    assert [each.shape for each in updates] == [learner.dense["weight"].shape]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@recipes
def test_a_replayed_cuda_graph_matches_the_cpu(shop_data, preset):
    on_gpu, on_cpu = (new_learner(shop_data, preset, device) for device in ("cuda", "cpu"))
    assert_alike(weights_after(on_gpu, 7), weights_after(on_cpu, 7), tolerance=0.05)
