import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("ray")

from drim_dist.cluster.resources import Plan

HEAD, GPU_NODE = {"CPU": 4}, {"CPU": 32, "GPU": 4}


@pytest.mark.parametrize(
    ("device", "nodes", "num_workers", "cpus"),
    [
        ("cpu", [{"CPU": 16}], 1, 16),
        ("cpu", [{"CPU": 16}], 3, 5),
        ("cpu", [{"CPU": 16}, {"CPU": 4}], 2, 8),
        ("cpu", [{}, {"CPU": 8}, {"CPU": 8}], 2, 8),
        ("cpu", [], 2, 1),
        ("cuda", [HEAD, GPU_NODE], 1, 8),
        ("cuda", [HEAD, GPU_NODE, GPU_NODE], 8, 8),
    ],
)
def test_fair_shares(device, nodes, num_workers, cpus):
    assert Plan(num_workers, num_workers, device).fair_cpus(nodes, num_workers) == cpus


@given(st.lists(st.integers(1, 64), min_size=1, max_size=5), st.data())
def test_a_fair_share_is_the_most_that_can_be_placed(sizes, data):
    num_workers = data.draw(st.integers(1, sum(sizes)))
    cpus = Plan(1, 1, "cpu").fair_cpus([{"CPU": size} for size in sizes], num_workers)
    assert sum(size // cpus for size in sizes) >= num_workers
    assert sum(size // (cpus + 1) for size in sizes) < num_workers
