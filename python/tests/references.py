"""Judges a converted module of transformers by the library's own.

That module runs twice: in float64, and in bfloat16 with each GEMM's operands rounded as the recipe
must. The distance between the two is the error that the formats cause. Ours may have twice that
in the mean square, and four times the worst in any one value.
"""

import copy

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from training import BF16

# A format is its fraction's bits, and the value that a per-tensor scale maps the amax to.
E4M3, E5M2 = (3, 448), (2, 57344)
BLOCK_E4M3 = (3, None)
"""The scales of blocks are powers of two, which change no rounding."""
# Of x and W, and of dy.
FORMATS = {
    "current": (E4M3, E5M2),
    "delayed": (E4M3, E5M2),
    "block": (BLOCK_E4M3, BLOCK_E4M3),
    "mxfp8": (BLOCK_E4M3, BLOCK_E4M3),
}


def rounded(tensor, bits, goal):
    scale = goal / tensor.float().abs().max() if goal else 1
    fraction, exponent = (tensor.float() * scale).frexp()
    steps = 2 ** (bits + 1)
    return (((fraction * steps).round() / steps).ldexp(exponent) / scale).to(tensor)


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, own, of_gradient):
        ctx.format = of_gradient
        return rounded(tensor, *own) if own else tensor.clone()

    @staticmethod
    def backward(ctx, dy):
        return rounded(dy, *ctx.format) if ctx.format else dy, None, None


class Formats(TorchFunctionMode):
    def __init__(self, recipe, exempt):
        super().__init__()
        self.formats, self.exempt = FORMATS.get(recipe), exempt

    def __torch_function__(self, function, types, arguments=(), named=None):
        if (
            function is functional.linear
            and self.formats
            and arguments[1] not in self.exempt
        ):
            operands = [
                Rounded.apply(it, self.formats[0], None) for it in arguments[:2]
            ]
            return Rounded.apply(
                function(*operands, *arguments[2:]), None, self.formats[1]
            )
        return function(*arguments, **named or {})


def results(module, run, inputs):
    """The output and every gradient, by name. `run` takes the module and the inputs."""
    dtype = next(module.parameters()).dtype
    inputs = [
        it.detach().to(dtype).requires_grad_() if it.is_floating_point() else it
        for it in inputs
    ]
    y = run(module, *inputs)
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(BF16)
    named = [*module.named_parameters(), *enumerate(inputs)]
    leaves = {name: it for name, it in named if it.requires_grad}
    gradients = torch.autograd.grad(y, list(leaves.values()), dy.to(y))
    return {"y": y.detach(), **dict(zip(leaves, gradients))}


def assert_matches(theirs, convert, recipe, run, *inputs):
    """`theirs` is in bfloat16, and `convert` changes a copy of it. Returns that copy."""
    exact = results(copy.deepcopy(theirs).double(), run, inputs)
    unquantized = ("lm_head.weight", "gate.weight")
    exempt = {
        it for name, it in theirs.named_parameters() if name.endswith(unquantized)
    }
    with Formats(recipe, exempt):
        honest = results(theirs, run, inputs)
    ours = convert(copy.deepcopy(theirs), recipe)
    found = results(ours, run, inputs)
    assert found.keys() == exact.keys()
    for name, value in exact.items():
        assert found[name].dtype == honest[name].dtype, name
        error, allowed = found[name] - value, honest[name] - value
        assert error.norm() <= 2 * allowed.norm(), name
        assert error.abs().max() <= 4 * allowed.abs().max(), name
    return ours
