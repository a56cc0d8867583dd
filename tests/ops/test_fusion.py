import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from drim_dist.ops import fusion_numba, fusion_reference
from drim_dist.ops.fusion_reference import Fusion
from drim_dist.ops.routing_reference import Windows
from drim_dist.ops.threads import as_arrays
from drim_dist.ops.tiles import linear, packed


@st.composite
def cases(draw):
    count, num_interests = draw(st.sampled_from([0, 1, 7, 70])), draw(st.integers(1, 9))
    width = draw(st.integers(2, 50))
    torch.manual_seed(count + width)
    layers = torch.randn(2 * width, width), torch.randn(width, 2 * width), torch.randn(width)
    choices = draw(st.sampled_from([0.0, 0.7])), draw(st.booleans()), draw(st.booleans())
    fusion = Fusion(*((each / width**0.5).requires_grad_() for each in layers), *choices)
    num_active = torch.randint(1, num_interests + 1, (count,))
    windows = Windows(num_active, num_active, num_active)
    capsules = torch.randn(count, num_interests, width) * windows.active(num_interests)[..., None]
    context = torch.randn(count if draw(st.booleans()) else 1, 2 * width)
    return capsules.requires_grad_(), windows, context.requires_grad_(), fusion


@given(cases())
def test_the_readout_matches_the_reference_with_all_its_gradients(case):
    capsules, _, context, fusion = case
    targets, upstream = torch.randn(2, len(capsules), capsules.shape[2])
    results = []
    for ops in fusion_reference, fusion_numba:
        queries = ops.read_out(*case, targets)
        gradients = torch.autograd.grad(queries, [capsules, context, *fusion[:3]], upstream)
        results.append([queries, *gradients])
    torch.testing.assert_close(results[1], results[0], atol=1e-4, rtol=1e-3)


@given(cases())
def test_the_interests_match_the_reference(case):
    capsules, windows, context, fusion = case
    pulls, active = torch.rand(len(capsules)), windows.active(capsules.shape[1])
    arrays = as_arrays((capsules, windows.num_active, context))
    found = fusion_numba.interests(*arrays, fusion_numba.Layers.of(fusion), pulls.numpy())
    wanted = fusion_reference.interests(*case, pulls) * active[..., None]
    torch.testing.assert_close(torch.from_numpy(found), wanted, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("ops", [fusion_reference, fusion_numba])
def test_a_worked_readout_passes_over_an_inactive_interest(ops):
    """The MLP is the identity, as `relu(x) - relu(-x)`, plus a bias that favours zero capsules."""
    hidden = torch.cat([torch.eye(2), -torch.eye(2)])
    fusion = Fusion(hidden, hidden.T, torch.tensor([9.0, 0]), 0.0, False, False)
    capsules, two = torch.tensor([[[-3.0, 1], [-2, 5], [0, 0]]]), torch.tensor([2])
    target, context = torch.tensor([[1.0, 0]]), torch.zeros(1, 4)
    query = ops.read_out(capsules, Windows(two, two, two), context, fusion, target)
    assert query.tolist() == [[7, 5]]


@given(st.integers(0, 11), st.integers(1, 40), st.integers(1, 60))
def test_a_linear_layer_gives_a_row_the_same_bits_in_any_batch(count, inputs, outputs):
    random = np.random.default_rng(count)
    rows, weight = (random.standard_normal((n, inputs), np.float32) for n in (count, outputs))
    together = linear(rows, packed(weight), outputs)
    np.testing.assert_allclose(together, rows @ weight.T, atol=1e-4)
    for row, wanted in zip(rows, together, strict=True):
        np.testing.assert_array_equal(linear(row[None], packed(weight), outputs)[0], wanted)
