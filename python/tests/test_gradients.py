"""The gradients of `gemm` and the grouped GEMMs, against PyTorch's in float64."""

import pytest
import tilewright as tw
import torch
from torch.nn import functional

ACTIVATIONS = {
    None: lambda x: x,
    "relu": functional.relu,
    "gelu": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
}
SIZES = [3, 0, 5]


def integers(device, *shape):
    return torch.randint(-2, 3, shape, device=device).float()


def results(function, inputs, dtype):
    inputs = [it.to(dtype).detach().requires_grad_() for it in inputs]
    y = function(*inputs)
    dy = (torch.arange(y.numel(), device=y.device) % 5 - 2).view(y.shape).to(y.dtype)
    return [it.double() for it in [y, *torch.autograd.grad(y, inputs, dy)]]


def assert_gradients(ours, theirs, inputs, activation=None):
    """Small integers give exact results in bfloat16, unless the activation is smooth."""
    is_exact = activation in (None, "relu")
    found = results(ours, inputs, torch.bfloat16 if is_exact else torch.float32)
    error = 0 if is_exact else 2**-14
    expected = results(theirs, inputs, torch.float64)
    torch.testing.assert_close(found, expected, rtol=error, atol=error)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    "of_a, of_b", [((), ()), ((2,), ()), ((), (2,)), ((1,), (2,)), ((2,), (2,))]
)
def test_gemm_with_every_option(device, activation, of_a, of_b):
    shapes = [(*of_a, 5, 7), (*of_b, 7, 3), (3,), (5, 3)]
    rows = torch.tensor([[1.0], [2], [0.5], [1], [-1]], device=device)

    def ours(a, b, bias, c):
        options = {"alpha": 2, "beta": -3, "scale_a": rows, "scale_b": 0.5}
        return tw.gemm(a, b, bias=bias, c=c, activation=activation, **options)

    def theirs(a, b, bias, c):
        return ACTIVATIONS[activation](rows * (a @ b) + bias - 3 * c)

    inputs = [integers(device, *shape) for shape in shapes]
    assert_gradients(ours, theirs, inputs, activation)


def by_group(rows, work):
    """The rows after the last group give zeros."""
    parts = [work(at, it) for at, it in enumerate(rows[: sum(SIZES)].split(SIZES))]
    return functional.pad(torch.cat(parts), [0, 0, 0, len(rows) - sum(SIZES)])


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("biases", [(3, 4), (4,)])
def test_grouped_gemm_ignores_nans_after_the_last_group(device, activation, biases):
    def ours(x, w, bias):
        return tw.grouped_gemm(x, w, SIZES, bias=bias, activation=activation)

    def theirs(x, w, bias):
        function, bias = ACTIVATIONS[activation], bias.expand(3, 4)
        return by_group(x, lambda at, rows: function(rows @ w[at].T + bias[at]))

    inputs = [integers(device, *shape) for shape in [(10, 6), (3, 4, 6), biases]]
    inputs[0][8:] = torch.nan
    assert_gradients(ours, theirs, inputs, activation)


def test_the_grouped_backward_passes_have_gradients_too(device):
    dy, x, w = (integers(device, *shape) for shape in [(10, 4), (10, 6), (3, 4, 6)])
    assert_gradients(
        lambda dy, w: tw.grouped_dgrad(dy, w, SIZES),
        lambda dy, w: by_group(dy, lambda at, rows: rows @ w[at]),
        [dy, w],
    )
    assert_gradients(
        lambda dy, x: tw.grouped_wgrad(dy, x, SIZES),
        lambda dy, x: torch.stack(
            [a.T @ b for a, b in zip(dy[:8].split(SIZES), x[:8].split(SIZES))]
        ),
        [dy, x],
    )


def test_gradients_compile_and_have_gradients_of_their_own(device):
    def work(a, w):
        return tw.grouped_gemm(tw.gemm(a, a.T, activation="relu"), w, SIZES)

    inputs = [integers(device, 8, 3), integers(device, 3, 2, 8)]
    compiled = torch.compile(work, fullgraph=True, backend="aot_eager")
    assert_gradients(compiled, lambda *both: work(*(it.float() for it in both)), inputs)

    def penalty(multiply):
        def run(a, b):
            [da] = torch.autograd.grad(multiply(a, b).sum(), a, create_graph=True)
            return da * a

        return run

    inputs = [integers(device, 4, 3), integers(device, 3, 2)]
    assert_gradients(penalty(tw.gemm), penalty(torch.matmul), inputs)


def test_fp8_operands_pass_a_gradient_only_to_the_bias(device):
    a = integers(device, 4, 16).to(torch.float8_e4m3fn)
    bias = integers(device, 4).requires_grad_()
    tw.gemm(a, a.T, bias=bias).sum().backward()
    assert (bias.grad == 4).all()
    scale = torch.ones(1, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="`scale_a` requires a gradient"):
        tw.gemm(a, a.T, scale_a=scale).sum().backward()
    with pytest.raises(RuntimeError, match="GroupedLinear"):
        tw.grouped_gemm(a, a[None], [4], bias=bias).sum().backward()
