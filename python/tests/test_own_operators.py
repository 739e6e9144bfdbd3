"""A user's own kernels and families as operators. tests/examples/own_operators.rs is the module."""

import collections
import dataclasses

import pytest
import torch
from torch.testing import assert_close

ops = pytest.importorskip("own_operators._native")

Bins = collections.namedtuple("Bins", "start width")


@dataclasses.dataclass
class Settings:
    bounds: tuple = (-1.5, 2.5)
    negates: bool = True
    first: int = 3
    shift: int = -7
    rounding: str = "Up"


def softmax(x):
    y = torch.empty_like(x)
    ops.softmax(x, y)
    return y


def integers(device, *shape):
    return torch.randint(-2, 3, shape, device=device).bfloat16()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_instance_follows_the_tensors_types(device, dtype):
    x = torch.randn(2, 3, 37, device=device, dtype=dtype)
    for view in [x, x.mT, x[:, ::2, 1:], x[:0]]:
        assert_close(softmax(view), view.softmax(-1))


def test_interleaved_views_are_updated_in_place(device):
    x, angles = (
        torch.randn(5, 2, 16, device=device),
        torch.randn(5, 1, 8, device=device),
    )
    expected = torch.view_as_complex(x.unflatten(-1, (8, 2))) * (1j * angles).exp()
    ops.rotary(x[..., 0::2], x[..., 1::2], cos=angles.cos(), sin=angles.sin())
    assert_close(x, torch.view_as_real(expected).flatten(-2))


@pytest.mark.parametrize(
    "bins", [Bins(-2, 0.5), {"width": 0.5, "start": -2}, (-2, 0.5)]
)
def test_a_struct_is_an_object_a_mapping_or_a_sequence(device, bins):
    x = torch.randn(7, 33, device=device)
    counts = torch.zeros(8, dtype=torch.int32, device=device)
    ops.histogram(x, bins, counts.view(torch.uint32))
    assert counts.tolist() == x.clamp(-2, 1.9).histc(8, -2, 2).tolist()


@pytest.mark.parametrize("compiles", [False, True])
def test_structs_and_absent_tensors_pass_through_the_compiler(device, compiles):
    def adjusted(x):
        y = torch.empty_like(x, dtype=torch.int16)
        ops.adjust(2 * x, None, Settings(), y)
        return y + 1

    x = torch.randn(4, 9, device=device)
    expected = (-(2 * x).clamp(-1.5, 2.5)).ceil().short() - 6
    expected[:, :3] = 1
    function = torch.compile(adjusted, fullgraph=True) if compiles else adjusted
    assert_close(function(x), expected)


def test_an_autograd_function_compiles_with_dynamic_shapes(device):
    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, logits, targets):
            losses, gradient = logits.new_empty(len(logits)), torch.empty_like(logits)
            ops.cross_entropy(logits, targets, losses, gradient)
            ctx.save_for_backward(gradient)
            return losses

        @staticmethod
        def backward(ctx, dy):
            return dy[:, None] * ctx.saved_tensors[0], None

    loss = torch.compile(
        lambda *it: Loss.apply(*it).sum(), fullgraph=True, dynamic=True
    )
    for rows, classes in [(3, 10), (5, 77)]:
        logits = torch.randn(rows, classes, device=device, requires_grad=True)
        targets = torch.randint(classes, (rows,), device=device)
        expected = torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
        found = loss(logits, targets)
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(it, logits) for it in (found, expected)))


def test_autograd_sees_that_an_output_was_written(device):
    weight = torch.randn(2, 4, device=device, requires_grad=True)
    saved = torch.randn(2, 4, device=device)
    product = (weight * saved).sum()
    ops.softmax(saved, saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_a_per_thread_kernel_takes_a_grid(device):
    places = torch.zeros(6, dtype=torch.int32, device=device)
    ops.whereabouts(places.view(torch.uint32), grid=((1, 2), 3))
    assert places.tolist() == [0, 1, 2, 0x10000, 0x10001, 0x10002]


def test_a_family_takes_its_epilogues_arguments_and_scales(device):
    a, b = integers(device, 9, 64), integers(device, 24, 64).T
    d, scale = torch.empty(9, 24, device=device), torch.full([1], 0.5, device=device)
    ops.Adjusted(a, b, d, Settings(), False, 10, scale_a=scale, scale_b=scale)
    expected = a.float() @ b.float() / 4
    expected[:, 10:] *= 2.5
    assert_close(d, expected)


def test_a_grouped_family_runs_the_pass_that_its_output_shows(device):
    x, w, dy = (
        integers(device, 9, 64),
        integers(device, 2, 16, 64),
        integers(device, 9, 16),
    )
    sizes = torch.tensor([4, 5], dtype=torch.int32, device=device)
    y, dw = torch.empty(9, 16, device=device), torch.empty(2, 16, 64, device=device)
    ops.OddGroups(x, w, sizes, y)
    ops.OddGroups(dy, x, sizes, dw)
    xs, dys = x.float().split([4, 5]), dy.float().split([4, 5])
    assert_close(y, torch.cat([xs[at] @ w[at].float().T for at in range(2)]))
    assert_close(dw, torch.stack([dys[at].T @ xs[at] for at in range(2)]))


def test_a_convolution_family_has_pytorchs_axes(device):
    x, dy = integers(device, 2, 8, 6, 7), integers(device, 2, 16, 3, 6)
    dw = torch.empty(16, 8, 3, 2, device=device)
    ops.OddWgrad(x, dy, dw, stride=(2, 1), padding=(1, 0), dilation=(1, 1), groups=1)
    expected = torch.nn.grad.conv2d_weight(
        x.float(), dw.shape, dy.float(), (2, 1), (1, 0)
    )
    assert_close(dw, expected)


def test_a_bad_argument_is_named(device):
    x, y = torch.zeros(2, 8, device=device), torch.zeros(2, 8, device=device).short()
    for error, words, call in [
        (
            TypeError,
            r"got \(x: f16, y: f16\), but takes only",
            lambda: softmax(x.half()),
        ),
        (ValueError, r"x has shape \[2, 7\]", lambda: ops.softmax(x[:, 1:], x.clone())),
        (TypeError, "is missing y", lambda: ops.softmax(x)),
        (TypeError, r"softmax\(x, y\)", lambda: ops.softmax(x, x, axis=0)),
        (RuntimeError, "no derivative", lambda: softmax(x.clone().requires_grad_())),
        (
            ValueError,
            "no i8 can hold",
            lambda: ops.adjust(x, None, Settings(shift=200), y),
        ),
        (
            TypeError,
            "takes an integer",
            lambda: ops.adjust(x, None, Settings(first=0.5), y),
        ),
        (
            ValueError,
            "must be one of",
            lambda: ops.adjust(x, None, Settings(rounding="up"), y),
        ),
        (TypeError, "is missing settings, y", lambda: ops.adjust(x)),
        (
            TypeError,
            "must have the fields",
            lambda: ops.adjust(x, None, {"first": 1}, y),
        ),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_a_cuda_graph_replays_kernels_and_families_on_its_stream(gpu):
    a, b = integers(gpu, 64, 4096), integers(gpu, 64, 4096).T

    def step():
        d = torch.empty(64, 64, device=gpu)
        ops.Adjusted(a, b, d, Settings(), True, 0)
        return softmax(d)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = step()
    a.neg_()
    graph.replay()
    assert_close(y, (2.5 * a.float() @ b.float()).tanh().softmax(-1))
