"""Every routing back end, against worked cases and the float64 reference.

Triton chooses its interpreter when it is imported, so `test_routing_triton.py` runs this file
again in a process of its own. The CUDA cases run wherever there is a GPU.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import combinations

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import Tensor
from torch.testing import assert_close

from drim_dist.errors import InputError
from drim_dist.ops import routing_numba
from drim_dist.ops.routing import route
from drim_dist.ops.routing_reference import Routing, Windows

SEPARATORS = ["div", "mean", "entropy"]
ON_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
KERNELS = (
    [pytest.param(("triton", "cpu"), id="interpreter")]
    if os.environ.get("TRITON_INTERPRET") == "1"
    else [
        pytest.param(("numba", "cpu"), id="numba"),
        pytest.param(("triton", "cuda"), id="cuda", marks=ON_GPU),
    ]
)
REFERENCE, NUMBA = ("reference", "cpu"), ("numba", "cpu")
each_kernel = pytest.mark.parametrize("backend", KERNELS)
each_backend = pytest.mark.parametrize(
    "backend", [pytest.param(REFERENCE, id="reference"), *KERNELS]
)


@dataclass(frozen=True)
class Case:
    events: Tensor
    windows: Windows
    positions: Tensor
    logits: Tensor
    gains: Tensor
    routing: Routing

    def run(self, backend, dtype=torch.float32, frozen=(), capsule_weight=1.0):
        """The outputs, and the gradients of a fixed random mix of them."""
        name, device = backend
        tables = {
            key: getattr(self, key).to(device, dtype, copy=True).requires_grad_(key not in frozen)
            for key in ("events", "positions", "gains")
        }
        windows = Windows(*(each.to(device) for each in vars(self.windows).values()))
        logits = self.logits.to(device, dtype)
        capsules, losses = route(
            **tables, windows=windows, logits=logits, routing=self.routing, backend=name
        )
        mix = torch.randn(capsules.shape, generator=torch.Generator().manual_seed(1)).to(capsules)
        (capsule_weight * (capsules * mix).sum() + (losses * mix[:, 0, 0]).sum()).backward()
        gradients = {key: table.grad for key, table in tables.items() if key not in frozen}
        results = {"capsules": capsules, "losses": losses} | gradients
        return {key: value.detach().cpu() for key, value in results.items()}


def windows_of(ends, lengths, num_active):
    return Windows(*(torch.tensor(each, dtype=torch.int64) for each in (ends, lengths, num_active)))


def random_case(size, length, num_interests, dimension, seed=0, **routing):
    """Overlapping windows in no order. The first is full and the second empty."""
    torch.manual_seed(seed)
    num_events = length + size
    ends = torch.randint(0, num_events + 1, (size,))
    lengths = torch.randint(0, length + 1, (size,)).minimum(ends)
    num_active = torch.randint(1, num_interests + 1, (size,))
    ends[:1], lengths[:1], num_active[:1], lengths[1:2] = num_events, length, num_interests, 0
    scale = 1 / math.sqrt(dimension)
    return Case(
        scale * torch.randn(num_events, dimension),
        Windows(ends, lengths, num_active),
        scale * torch.randn(length, dimension) / 2,
        torch.randn(length, num_interests),
        torch.rand(length, num_interests) + 0.5,
        Routing(**routing),
    )


def plain_case(events, logits, **routing):
    """One window over all the events, with no positions or gains. `logits` are newest first."""
    events, logits = torch.tensor(events), torch.tensor(logits)
    windows = windows_of([len(events)], [len(events)], [logits.shape[1]])
    positions, gains = torch.zeros_like(events), torch.ones_like(logits)
    return Case(events, windows, positions, logits, gains, Routing(**routing))


def assert_matches_reference(case, backend, **options):
    expected = case.run(REFERENCE, torch.float64, **options)
    for key, value in case.run(backend, **options).items():
        largest = expected[key].abs().max().item() if value.numel() else 0
        tolerance = 5e-5 * largest + 2e-6
        assert_close(
            value.double(), expected[key], rtol=0, atol=tolerance, msg=f"{key}: {{}}".format
        )


@each_kernel
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    shape=st.tuples(st.integers(1, 5), st.integers(1, 20), st.integers(1, 16), st.integers(2, 70)),
    seed=st.integers(0, 99),
    rounds=st.integers(1, 4),
    separator=st.sampled_from(["none", *SEPARATORS]),
    temperature=st.sampled_from([0.5, 1.0, 3.0]),
)
def test_generated_shapes_match_the_reference(backend, shape, **options):
    assert_matches_reference(random_case(*shape, **options), backend)


@each_kernel
@pytest.mark.parametrize(
    ("shape", "separator"),
    [
        ((9, 50, 4, 36), "div"),
        ((9, 10, 4, 36), "mean"),
        ((9, 10, 4, 36), "entropy"),
        ((3, 12, 8, 128), "entropy"),
        ((1, 1000, 2, 8), "div"),
        ((3, 3, 16, 1024), "mean"),
        ((0, 5, 4, 8), "div"),
    ],
    ids=str,
)
def test_usual_and_extreme_shapes_match_the_reference(backend, shape, separator):
    assert_matches_reference(random_case(*shape, separator=separator), backend)


@each_kernel
@pytest.mark.parametrize("frozen", [["positions"], ["gains"], ["positions", "gains"], ["events"]])
def test_frozen_inputs_leave_the_other_gradients_alone(backend, frozen):
    assert_matches_reference(random_case(4, 6, 3, 12, separator="div"), backend, frozen=frozen)


@each_kernel
def test_huge_logits_do_not_overflow(backend):
    case = random_case(4, 9, 5, 12, separator="mean")
    assert_matches_reference(replace(case, logits=case.logits * 1e30), backend)
    assert_matches_reference(replace(case, events=case.events * 1e4), backend)


@each_kernel
def test_inputs_need_not_be_contiguous(backend):
    case = random_case(4, 6, 3, 12)
    assert_matches_reference(replace(case, events=case.events.T.contiguous().T), backend)


@each_backend
def test_one_interest_squashes_the_sum(backend):
    results = plain_case([[3.0, 0.0], [0.0, 4.0]], [[0.0], [0.0]]).run(backend)
    assert_close(results["capsules"], torch.tensor([[[3.0, 4.0]]]) * 5 / 26)


@each_backend
def test_a_second_round_follows_agreement(backend):
    # Shares of 3/4 and 1/4 give sums of 3 and 1, so capsules of 0.9 and 0.5, which the vote of 4
    # turns into 1.6 more for the first logit than for the second.
    results = plain_case([[4.0, 0.0]], [[math.log(3), 0.0]], rounds=2).run(backend)
    odds = 3 * math.exp(1.6)
    sums = torch.tensor([odds, 1]) * 4 / (odds + 1)
    assert_close(results["capsules"][0, :, 0], sums**2 / (1 + sums**2))


@each_backend
def test_separators_of_two_perpendicular_capsules(backend):
    def loss(**routing):
        case = plain_case([[1.0, 0.0], [0.0, 1.0]], [[0.0, 99.0], [99.0, 0.0]], **routing)
        return case.run(backend)["losses"].item()

    assert loss(separator="div") == pytest.approx(0, abs=1e-6)
    assert loss(separator="mean") == pytest.approx(-1 / 8)
    # This temperature spreads each capsule as (3/4, 1/4), and their mean is uniform.
    entropy = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    found = loss(separator="entropy", temperature=math.sqrt(2) / math.log(3))
    assert found == pytest.approx(entropy - math.log(2), abs=1e-6)


@each_backend
def test_the_separators_gradients_are_not_parallel(backend):
    case = random_case(1, 12, 4, 36)
    gradients = [
        replace(case, routing=Routing(separator=name)).run(backend, capsule_weight=0)["events"]
        for name in SEPARATORS
    ]
    for first, second in combinations(gradients, 2):
        assert min(first.norm(), second.norm()) > 0
        assert torch.cosine_similarity(first.flatten(), second.flatten(), dim=0).abs() < 0.95


@each_kernel
def test_an_example_is_the_same_alone_as_in_a_batch(backend):
    case = random_case(8, 11, 6, 20, separator="entropy")
    together = case.run(backend)
    for b in range(8):
        alone = replace(case, windows=case.windows.select(torch.tensor([b]))).run(backend)
        assert torch.equal(alone["capsules"][0], together["capsules"][b])
        assert torch.equal(alone["losses"][0], together["losses"][b])


@each_backend
def test_padding_takes_no_part(backend):
    case = replace(random_case(1, 9, 4, 12, separator="div"), windows=windows_of([7], [3], [4]))
    narrow = {key: getattr(case, key)[:3] for key in ("positions", "logits", "gains")}
    expected = replace(case, **narrow).run(backend)
    case.events[:4], case.events[7:], case.positions[3:] = math.nan, math.inf, 1e6
    found = case.run(backend)
    for key in "capsules", "losses", "events":
        assert_close(found[key], expected[key])
    assert not found["positions"][3:].any()
    assert not found["gains"][3:].any()


@each_backend
@pytest.mark.parametrize("separator", SEPARATORS)
def test_inactive_interests_take_no_part(backend, separator):
    case = random_case(1, 8, 7, 12, separator=separator)
    case = replace(case, windows=windows_of([8, 8], [8, 1], [2, 1]))
    found = case.run(backend)
    expected = replace(case, logits=case.logits[:, :2], gains=case.gains[:, :2]).run(backend)
    assert_close(found["capsules"][:, :2], expected["capsules"])
    assert_close(found["losses"], expected["losses"])
    assert not found["capsules"][0, 2:].any()
    assert not found["capsules"][1, 1:].any()
    assert not found["gains"][:, 2:].any()
    assert found["losses"][1].abs() < 1e-7


@each_backend
@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("num_interests", [1, 4])
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_empty_single_and_identical_inputs_stay_finite(backend, separator, num_interests, value):
    case = plain_case([[value] * 6] * 3, [[0.0] * num_interests] * 3, separator=separator)
    results = replace(case, windows=windows_of([0, 1, 3], [0, 1, 3], [num_interests] * 3)).run(
        backend
    )
    assert all(each.isfinite().all() for each in results.values())
    assert not results["capsules"][0].any()


@each_kernel
def test_a_nan_in_a_window_reaches_only_that_example(backend):
    case = replace(random_case(1, 5, 4, 12), windows=windows_of([6, 3], [3, 3], [4, 4]))
    case.events[3, 0] = math.nan
    capsules = case.run(backend)["capsules"]
    assert capsules[0].isnan().any()
    assert capsules[1].isfinite().all()


@pytest.mark.parametrize("num_parts", [2, 7])
def test_splitting_among_threads_is_exact_and_repeatable(monkeypatch, num_parts):
    case = random_case(300, 30, 5, 36, separator="div")
    monkeypatch.setattr(routing_numba, "threads_for", lambda _: 1)
    whole = case.run(NUMBA)
    monkeypatch.setattr(routing_numba, "threads_for", lambda _: num_parts)
    assert_matches_reference(case, NUMBA)
    first, second = case.run(NUMBA), case.run(NUMBA)
    assert all(torch.equal(first[key], second[key]) for key in first)
    assert all(torch.equal(first[key], whole[key]) for key in ("capsules", "losses", "events"))


def test_python_threads_may_route_at_once():
    cases = [random_case(size, 20, 4, 36, seed=size) for size in (1, 2, 70, 200)]

    @torch.no_grad()
    def serve(case):
        return route(**vars(case))[0]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(serve, cases * 20))
    expected = [case.run(NUMBA)["capsules"] for case in cases] * 20
    assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize(
    "window", [(2, 3, 1), (99, 3, 1), (6, 6, 1), (6, -1, 1), (6, 3, 0), (6, 3, 5)], ids=str
)
def test_numba_refuses_a_window_that_does_not_fit(window):
    case = replace(random_case(1, 5, 4, 8), windows=windows_of(*zip(window, strict=True)))
    with pytest.raises(InputError, match="window"):
        case.run(NUMBA)


def test_kernels_refuse_other_types_and_shapes():
    case = random_case(2, 5, 4, 8)
    with pytest.raises(InputError, match=r"events as torch\.float32"):
        case.run(NUMBA, torch.float64)
    with pytest.raises(InputError, match=r"positions as torch\.float32 \[5, 8\]"):
        replace(case, positions=case.positions[:4]).run(NUMBA)


def test_triton_by_name_does_not_fall_back_on_a_cpu():
    with pytest.raises(InputError, match="triton"):
        random_case(2, 5, 4, 8).run(("triton", "cpu"))


@pytest.mark.parametrize("backend", [pytest.param(("triton", "cuda"), id="cuda", marks=ON_GPU)])
def test_a_full_gpu_matches_the_reference(backend):
    assert_matches_reference(random_case(5000, 50, 4, 36, separator="div"), backend)


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=ON_GPU)])
def test_a_cuda_graph_replays_on_new_inputs(device):
    case = random_case(64, 20, 4, 36, separator="div")
    windows = Windows(*(each.to(device) for each in vars(case.windows).values()))
    tables = [each.to(device) for each in (case.positions, case.logits, case.gains)]
    events = torch.zeros_like(case.events, device=device)

    def step():
        leaf = events.detach().requires_grad_()
        capsules, losses = route(leaf, windows, *tables, case.routing)
        return capsules.detach(), *torch.autograd.grad(capsules.sum() + losses.sum(), leaf)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    events.copy_(case.events)
    graph.replay()
    assert_close(captured, step(), rtol=1e-4, atol=1e-4)
