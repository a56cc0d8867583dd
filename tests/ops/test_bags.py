import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from drim_dist.ops import bags_numba, bags_reference
from drim_dist.ops.bags_reference import Bags
from drim_dist.training.local import LocalTable
from drim_dist.training.tables import TableSpec

RATE = 0.1


def as_matrix(bags, num_rows):
    return torch.zeros(len(bags.rows), num_rows).scatter_add(1, bags.rows.long(), bags.weights)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("optimiser", ["sgd", "adagrad", "adam"])
@given(sizes=st.tuples(*[st.integers(1, 12)] * 2, st.integers(1, 4), st.integers(2, 19)))
def test_steps_match_dense_algebra(fused, optimiser, sizes):
    num_rows, num_bags, width, dimension = sizes
    torch.manual_seed(sum(sizes))
    spec = TableSpec("item", num_rows, dimension, optimiser, RATE)
    table = LocalTable(spec, torch.device("cpu"), fused)
    expected = torch.nn.Parameter(table.state()["weight"].normal_().clone())
    adam, squares = torch.optim.SparseAdam([expected], RATE), torch.zeros(num_rows, 1)
    for step in (1, 2, 3):
        rows = torch.randint(num_rows, (num_bags, width), dtype=torch.int32)
        bags = Bags(rows, (torch.rand(rows.shape) + 0.5) * (torch.rand(rows.shape) > 0.3))
        matrix, upstream = as_matrix(bags, num_rows), torch.randn(num_bags, dimension)
        table.begin_step(step, RATE)
        pooled = table(bags)
        torch.testing.assert_close(pooled, matrix @ expected, atol=1e-4, rtol=1e-4)
        pooled.backward(upstream)

        gradient = matrix.T @ upstream
        if optimiser == "adam":
            expected.grad = gradient.to_sparse(1)
            adam.step()
        else:
            squares += gradient.square().mean(1, keepdim=True)
            expected.data -= RATE * gradient / (1 if optimiser == "sgd" else squares.sqrt() + 1e-8)
        torch.testing.assert_close(table.state()["weight"], expected.data, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("ops", [bags_reference, bags_numba])
def test_selecting_repeats_bags_and_empties_the_unused(ops):
    bags = Bags(torch.tensor([[1, 2], [3, 4]]).int(), torch.tensor([[0.5, 0.5], [1, 2]]))
    rows, weights = ops.select(bags, torch.tensor([1, 0, 1]), torch.tensor([True, True, False]))
    assert rows.tolist() == [[3, 4], [1, 2], [3, 4]]
    assert weights.tolist() == [[1, 2], [0.5, 0.5], [0, 0]]
