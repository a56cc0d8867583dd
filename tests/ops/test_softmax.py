import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from drim_dist.config import Settings
from drim_dist.ops import softmax_numba, softmax_reference
from drim_dist.ops.softmax_reference import Negatives
from drim_dist.training.sampling import Sampler, step_key

both = pytest.mark.parametrize("ops", [softmax_reference, softmax_numba])


@pytest.mark.parametrize("shared", [True, False])
@given(st.integers(1, 9), st.integers(1, 40), st.integers(2, 19), st.sampled_from([1.0, 40.0]))
def test_the_kernel_matches_the_reference(shared, count, num_negatives, width, scale):
    torch.manual_seed(count + num_negatives)
    shape = (num_negatives,) if shared else (count, num_negatives)
    inputs = torch.randn(count, width) * scale, torch.randn(count), torch.randn(*shape, width)
    queries, positives, vectors = (each.requires_grad_() for each in inputs)
    negatives = Negatives(torch.randint(4, shape).int(), vectors, torch.randn(shape))
    targets, upstream, results = torch.randint(4, (count,)).int(), torch.randn(count), []
    for ops in (softmax_reference, softmax_numba):
        losses = ops.sampled_softmax(queries, positives, targets, negatives)
        results.append([losses, *torch.autograd.grad(losses, inputs, upstream)])
    torch.testing.assert_close(results[1], results[0], atol=1e-5 * scale, rtol=1e-4)


@both
def test_a_target_drawn_as_a_negative_is_left_out(ops):
    vectors = torch.tensor([[1.0, 0.0], [2.0, 0.0], [3.0, 0.0]])
    negatives = Negatives(torch.tensor([4, 5, 6]).int(), vectors, torch.tensor([0.5, 1, 2]).log())
    loss = ops.sampled_softmax(vectors[:1], torch.tensor([2.0]), torch.tensor([5]).int(), negatives)
    others = math.exp(1) / 0.5 + math.exp(3) / 2
    assert loss.item() == pytest.approx(math.log(1 + others / math.exp(2)))


@both
def test_training_on_a_zipf_catalogue_reaches_the_full_softmax(ops):
    """With one constant query, the full softmax's best logits are the log frequencies."""
    counts = 6000 // np.arange(1, 31)
    frequencies = torch.from_numpy(counts / counts.sum()).float()
    sampler = Sampler(counts, Settings(negatives=64), torch.device("cpu"))
    logits, targets = torch.zeros(30, requires_grad=True), torch.arange(30).int()
    for step in range(600):
        drawn = sampler.draw(torch.tensor(step_key(0, step)), targets)
        negatives = Negatives(drawn, logits[drawn, None], sampler.log_expected[drawn])
        losses = ops.sampled_softmax(torch.ones(30, 1), logits, targets, negatives)
        (gradient,) = torch.autograd.grad(losses @ frequencies, logits)
        logits.data -= gradient / frequencies / (step + 5)
    torch.testing.assert_close(logits.softmax(0), frequencies, rtol=0.15, atol=0)
