import pytest
import torch
from bounds import assert_bounded
from tilewright.pytorch import LayerNorm, RMSNorm
from training import BF16, assert_same


def exact(norm, x, dy):
    """y, dx and the parameters' gradients in float64, each with its terms' magnitudes."""
    x, dy = (it.double().reshape(-1, norm.weight.numel()) for it in (x, dy))
    gain = norm.weight.double().flatten() + norm.zero_centered_gamma
    centres = norm.bias is not None
    bias = norm.bias.double().flatten() if centres else 0 * gain

    def mean(values):
        return values.mean(1, keepdim=True)

    centred = x - centres * mean(x)
    inverse = (mean(centred**2) + norm.eps).rsqrt()
    unit, most, slope = (
        centred * inverse,
        (x.abs() + mean(x.abs())) * inverse,
        dy * gain,
    )
    dx = (slope - centres * mean(slope) - unit * mean(slope * unit)) * inverse
    of_dx = (
        slope.abs() + mean(slope.abs()) + most * mean(slope.abs() * most)
    ) * inverse
    return [
        (unit * gain + bias, most * gain.abs() + bias.abs()),
        (dx, of_dx),
        ((dy * unit).sum(0), (dy.abs() * most).sum(0)),
        (dy.sum(0), dy.abs().sum(0)),
    ]


@pytest.mark.parametrize("kind", [LayerNorm, RMSNorm])
@pytest.mark.parametrize("dtype", [BF16, torch.float16, torch.float32])
@pytest.mark.parametrize(
    "outer, shape, zero_centered",
    [((3, 7), (197,), False), ((), (4, 6), True), ((0,), (8,), False)],
)
def test_each_result_is_within_its_bound(
    device, kind, dtype, outer, shape, zero_centered
):
    norm = kind(shape, 1e-3, zero_centered_gamma=zero_centered, device=device)
    for parameter in norm.to(dtype).parameters():
        torch.nn.init.normal_(parameter)
    x, dy = torch.randn(*outer, *shape, 2, device=device).to(dtype).unbind(-1)
    y = norm(x.requires_grad_())
    assert (y.shape, y.dtype) == (x.shape, dtype)
    found = [y, *torch.autograd.grad(y, [x, *norm.parameters()], dy)]
    # Three sums in f32, of at most a row or a column each, and a few more roundings.
    share = (3 * max(norm.weight.numel(), 21) + 16) * 2.0**-24
    for result, (expected, magnitude) in zip(found, exact(norm, x, dy)):
        assert_bounded(result.reshape(expected.shape), expected, magnitude, share)


@pytest.mark.parametrize("zero_centered", [False, True])
def test_a_new_norm_scales_by_one(device, zero_centered):
    norm = RMSNorm(hidden_size=4, eps=0, zero_centered_gamma=zero_centered, dtype=BF16)
    x = torch.full((1, 4), -3.0, dtype=BF16, device=device)
    assert_same(norm.to(device)(x), x / 3)
    assert list(norm.state_dict()) == ["weight"]


def test_under_autocast_f32_parameters_get_unrounded_gradients(device):
    norm, x = LayerNorm(8, device=device), torch.randn(257, 8, device=device)
    with torch.autocast(device, BF16):
        y = norm(x)
    y.sum().backward()
    assert y.dtype == BF16 and (norm.bias.grad == 257).all()


def test_mistakes_are_named(device):
    x = torch.ones(2, 3, device=device)
    for kind, text, mistake in [
        (ValueError, r"must end in \(4,\)", lambda: LayerNorm(4, device=device)(x)),
        (TypeError, "use torch.autocast", lambda: RMSNorm(3, device=device)(x.half())),
        (ValueError, "sizes from 1", lambda: LayerNorm(0)),
        (ValueError, "eps is -1", lambda: LayerNorm(4, -1)),
        (TypeError, "give one of", lambda: LayerNorm()),
        (TypeError, "no argument `affine`", lambda: LayerNorm(4, affine=True)),
    ]:
        with pytest.raises(kind, match=text):
            mistake()
