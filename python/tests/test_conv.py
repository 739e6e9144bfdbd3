import pytest
import torch
from bounds import NARROW_SUM_ERROR, SUM_ERROR, assert_bounded
from tilewright.pytorch import Conv2d, _conv, convert
from training import BF16, assert_same, passes


@pytest.mark.parametrize(
    ("dtype", "layout", "options"),
    [
        (torch.bfloat16, torch.channels_last, {"kernel_size": 3, "padding": 1}),
        (
            torch.float16,
            torch.contiguous_format,
            {"kernel_size": (1, 3), "stride": 2, "groups": 2},
        ),
        (torch.float32, torch.contiguous_format, {"kernel_size": 2, "padding": "same"}),
        (
            torch.float16,
            torch.channels_last,
            {
                "kernel_size": 2,
                "dilation": 2,
                "padding": (0, 1),
                "padding_mode": "reflect",
            },
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_it_matches_pytorch(device, dtype, layout, options):
    ours = Conv2d(8, 6, dtype=dtype, device=device, **options)
    exact = torch.nn.Conv2d(8, 6, dtype=torch.float64, device=device, **options)
    x = torch.randn(3, 8, 7, 6, device=device).to(dtype, memory_format=layout)
    dy = torch.randn_like(exact(x.double()), dtype=dtype)
    exact.load_state_dict(ours.state_dict())
    found = passes(ours, None, x, dy)
    expected = passes(exact, None, x.double(), dy.double())
    exact.load_state_dict({name: it.abs() for name, it in ours.state_dict().items()})
    magnitudes = passes(exact, None, x.double().abs(), dy.double().abs())
    # PyTorch's own passes may round their partial sums, or their inputs to tf32.
    theirs, summed = max(torch.finfo(dtype).eps, 2**-9), dy[:, 0].numel() * SUM_ERROR
    for case in zip(found, expected, magnitudes, [theirs, theirs, summed, summed]):
        assert_bounded(*case)


@pytest.mark.parametrize("recipe", ["current", "delayed", "block", "nvfp4"])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_under_a_recipe_only_wgrad_is_fp8_and_only_where_it_pays(
    device, recipe, layout, monkeypatch
):
    layer = Conv2d(8, 6, 3, padding=1, dtype=BF16, device=device)
    x = torch.randn(3, 8, 7, 6, device=device).to(BF16, memory_format=layout)
    dy = 1e-6 * torch.randn_like(layer(x))
    y, dx, dw, db = passes(layer, None, x, dy)
    assert_same(passes(layer, recipe, x, dy), [y, dx, dw, db])
    monkeypatch.setattr(_conv, "_fp8_pays", lambda *_: True)
    found = passes(layer, recipe, x, dy)
    assert_same([found[0], found[1], found[3]], [y, dx, db])
    assert not torch.equal(found[2], dw)
    exact, magnitude = (
        torch.nn.grad.conv2d_weight(f(x.double()), dw.shape, f(dy.double()), padding=1)
        for f in (torch.clone, torch.abs)
    )
    # e4m3 and e5m2 round each factor.
    share = (1 + 2**-4) * (1 + 2**-3) - 1 + NARROW_SUM_ERROR
    assert_bounded(found[2], exact, magnitude, share)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_same(passes(compiled, recipe, x, dy), found)


@pytest.mark.parametrize(
    "channels, side, filter, pays",
    [(512, 7, 3, True), (64, 56, 3, False), (512, 7, 1, False)],
)
def test_fp8_pays_only_with_many_channels_and_taps(channels, side, filter, pays):
    x = torch.empty(256, channels, side, side, device="meta")
    assert (
        _conv._fp8_pays(x, x, x.new_empty(channels, channels, filter, filter)) == pays
    )


def test_convert_takes_the_wgrad_of_dense_16_bit_convolutions(device):
    def is_ours(layer, dtype):
        x = torch.randn(2, 8, 5, 5).to(device, dtype)
        y = convert(layer.to(device, dtype))(x)
        return "ConvFunction" in y.grad_fn.name()

    layer = torch.nn.Conv2d(8, 8, 3)
    assert is_ours(layer, BF16) and isinstance(layer, Conv2d)
    assert list(layer.state_dict()) == ["weight", "bias"]
    assert not is_ours(layer, torch.float32)
    with torch.autocast(device, BF16):
        assert is_ours(layer, torch.float32)
    assert not is_ours(torch.nn.Conv2d(8, 8, 3, groups=8), BF16)


def test_a_wrong_input_is_named(device):
    layer = Conv2d(8, 6, 1, device=device)
    with pytest.raises(ValueError, match=r"must be \[N, 8, H, W\]"):
        layer(torch.zeros(1, 7, 2, 2, device=device))
    with pytest.raises(TypeError, match="but the weight is torch.float32"):
        layer(torch.zeros(8, 2, 2, device=device).half())
